"""Clips with known pixels and a known relation between video and audio."""

from fractions import Fraction

import av
import numpy as np

from support.media import decode_frames

FLASH_SECONDS = 1.0


def write_clip(
    path,
    images,
    codec="libx264",
    pix_fmt="yuv420p",
    rate=25,
    start=0,
    audio=None,
    audio_delay=0,
    sample_rate=48000,
    muxer=None,
    muxer_options=None,
    frame_filter=None,
    metadata=None,
    **context,
):
    """Encode `images`, which are RGB or RGBA arrays or frames, from `start` seconds on.

    The `audio` track is silent but for a beep at `FLASH_SECONDS`, and lacks its first `audio_delay` seconds.
    """
    frames = [
        av.VideoFrame.from_ndarray(image, "rgba" if image.shape[2] == 4 else "rgb24")
        if isinstance(image, np.ndarray)
        else image
        for image in images
    ]
    time_base = 1 / Fraction(rate)
    with av.open(f"file:{path}", "w", muxer, container_options=muxer_options or {}) as output:
        output.metadata.update(metadata or {})
        options = {"mbtree": "0"} if codec == "libx264" else {}  # With it, x264's output can vary from run to run.
        video = output.add_stream(codec, rate, options, time_base=time_base)
        settings = {"width": frames[0].width, "height": frames[0].height, "pix_fmt": pix_fmt, "thread_count": 1}
        for name, value in (settings | context).items():
            setattr(video.codec_context, name, value)
        track = output.add_stream(audio, sample_rate, layout="mono") if audio else None
        packets = []
        for index, frame in enumerate(frames):
            if frame.format.name != pix_fmt:
                frame = frame.reformat(format=pix_fmt, dst_color_range=2 if "yuvj" in pix_fmt else 1)
            frame.pts = round(start * rate) + index
            frame.time_base = time_base
            packets += video.encode(apply_filter(frame, *frame_filter) if frame_filter else frame)
        packets += video.encode(None)
        if track:
            times = np.arange(round(audio_delay * sample_rate), len(frames) * sample_rate // rate) / sample_rate
            is_beep = (times >= FLASH_SECONDS) & (times < FLASH_SECONDS + 0.2)
            wave = np.where(is_beep, 0.5 * np.sin(5500 * times), 0).astype(np.float32)
            audio_frame = av.AudioFrame.from_ndarray(wave[None], "fltp", "mono")
            audio_frame.sample_rate = sample_rate
            audio_frame.time_base = Fraction(1, sample_rate)
            audio_frame.pts = round((start + audio_delay) * sample_rate)
            packets += track.encode(audio_frame) + track.encode(None)
        output.mux(sorted(packets, key=lambda packet: (packet.dts or 0) * packet.time_base))
    return path


def apply_filter(frame, name, arguments):
    graph = av.filter.Graph()
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base)
    graph.link_nodes(source, graph.add(name, arguments), graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull()


def make_flat_images(level, count=3, size=(96, 64)):
    return [np.full((size[1], size[0], 3), level, np.uint8)] * count


def make_moving_images(count=50, size=(96, 64)):
    """Return seeded blocks that move and change, so that every frame takes a similar number of bytes."""
    generator = np.random.default_rng(0)
    blocks = generator.integers(30, 200, (size[1] // 8, size[0] // 8, 3))
    images = [np.roll(blocks, index, 1) + generator.integers(0, 50, blocks.shape) for index in range(count)]
    return [image.astype(np.uint8).repeat(8, 0).repeat(8, 1) for image in images]


def write_sync_clip(path, **settings):
    """Write two seconds in which a flash and a beep both begin at `FLASH_SECONDS`."""
    images = make_flat_images(0, 25) + make_flat_images(255, 5) + make_flat_images(0, 20)
    return write_clip(path, images, **{"audio": "aac"} | settings)


def join_files(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def find_flash_times(path):
    flashes = [frame for frame in decode_frames(path) if frame.to_ndarray(format="gray").mean() > 128]
    is_avi = path.suffix == ".avi"  # It stores no presentation times, and FFmpeg's guess is a frame late.
    return _find_onsets([float((frame.dts if is_avi else frame.pts) * frame.time_base) for frame in flashes])


def find_beep_times(path):
    times = []
    with av.open(f"file:{path}") as container:
        for frame in container.decode(audio=0):
            samples = av.AudioResampler("fltp", "mono").resample(frame)[0].to_ndarray()[0]
            times += list(frame.time + np.flatnonzero(np.abs(samples) > 0.2) / frame.sample_rate)
    return _find_onsets(times)


def _find_onsets(times):
    return [time for previous, time in zip([-1, *times], times, strict=False) if time - previous > 0.3]


def get_duration(path):
    with av.open(f"file:{path}") as container:
        return container.duration / av.time_base
