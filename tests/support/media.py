"""Synthetic images, videos and datasets for tests, and functions that decode outputs."""

from fractions import Fraction
from functools import cache

import av
import numpy as np
from PIL import Image

from unshade.data.synthesis.clip import SyntheticClip
from unshade.evaluation.metrics import compute_psnr
from unshade.media.av_frames import get_plane_arrays

get_synthetic_clip = cache(SyntheticClip)


def make_shadow_image(width=160, height=96, index=0):
    return get_synthetic_clip(width, height).render_frame(index)


def make_target_image(width=160, height=96, index=0):
    return get_synthetic_clip(width, height).render_frame(index, shadows=False)


def compute_psnr_gain(result, index=0):
    """Return the PSNR of `result` minus that of its input, in dB, against frame `index` of the shadow-free clip."""
    height, width = result.shape[:2]
    target = make_target_image(width, height, index)
    return compute_psnr(result, target) - compute_psnr(make_shadow_image(width, height, index), target)


def make_video(
    path,
    frames=6,
    *,
    size=(160, 96),
    codec="libx264",
    pix_fmt="yuv420p",
    rate=25,
    times=None,
    audio=(),
    rotation=0,
    prepare=None,
    muxer_options=None,
    **context,
):
    """Write the synthetic clip. `times` are in milliseconds, and `audio` names one codec for each track.

    `prepare` is called with the output before its header is written. `context` sets codec context attributes.
    """
    time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
    times = times or range(frames)
    with av.open(f"file:{path}", "w", container_options=muxer_options or {}) as output:
        video = output.add_stream(codec, rate, time_base=time_base)
        stored_size = size[::-1] if rotation % 180 else size
        video.codec_context.width = stored_size[0]
        video.codec_context.height = stored_size[1]
        video.codec_context.pix_fmt = pix_fmt
        for name, value in context.items():
            setattr(video.codec_context, name, value)
        if rotation:
            video.set_display_rotation(rotation)
        tracks = [output.add_stream(name, 48000, layout="stereo") for name in audio]
        if prepare:
            prepare(output)
        colour = {}
        if pix_fmt.startswith("yuv"):
            colour["dst_colorspace"] = {1: 1, 9: 9}.get(context.get("colorspace"), 5)  # swscale's own codes.
            colour["dst_color_range"] = 2 if "yuvj" in pix_fmt else context.get("color_range", 1)
        for index, time in enumerate(times):
            image = np.ascontiguousarray(np.rot90(make_shadow_image(*size, index), -rotation // 90))
            frame = av.VideoFrame.from_ndarray(image, "rgb24").reformat(format=pix_fmt, **colour)
            frame.pts = time
            frame.time_base = time_base
            output.mux(video.encode(frame))
        output.mux(video.encode(None))
        for number, track in enumerate(tracks, 1):
            # A chirp, so that no two packets are equal.
            seconds = np.arange(round((times[-1] - times[0] + 1) * time_base * 48000)) / 48000
            wave = (0.3 * np.sin(2000 * number * seconds * (1 + seconds))).astype(np.float32)
            audio_frame = av.AudioFrame.from_ndarray(np.stack([wave, wave]), "fltp", "stereo")
            audio_frame.sample_rate = 48000
            audio_frame.time_base = Fraction(1, 48000)
            audio_frame.pts = round(times[0] * time_base * 48000)
            output.mux(track.encode(audio_frame) + track.encode(None))
    return path


def decode_frames(path):
    with av.open(f"file:{path}") as container:
        return list(container.decode(video=0))


def to_rgb(frame):
    return np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90)


def decode_plane_bytes(path):
    """Return the bytes of each plane of each frame. RGB is made planar first."""
    frames = [frame.reformat(format="gbrp") if frame.format.is_rgb else frame for frame in decode_frames(path)]
    return [[plane.tobytes() for plane in get_plane_arrays(frame)] for frame in frames]


def demux_packets(path, **track):
    """Return the bytes and the time in seconds of each packet of `track`, as in `audio=0`."""
    with av.open(f"file:{path}") as container:
        return [
            (bytes(packet), float(packet.pts * packet.time_base)) for packet in container.demux(**track) if packet.size
        ]


def make_pairs(directory, count=3):
    for name, make_image in (("input", make_shadow_image), ("target", make_target_image)):
        (directory / name).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(make_image(index=20 * index)).save(directory / name / f"{index}.png")
    rows = [f"input/{index}.png,target/{index}.png" for index in range(count)]
    (directory / "pairs.csv").write_text("\n".join(["input,target", *rows]) + "\n")
    return directory


def make_shadow_images(directory, count=1, size=(160, 96)):
    """Write images of `count` different scenes with their masks, and return the two directories."""
    for seed in range(count):
        clip = get_synthetic_clip(*size, seed)
        image = clip.render_frame(0)
        target = clip.render_frame(0, shadows=False)
        for name, pixels in (("photos", image), ("masks", image[..., 1] < 0.75 * target[..., 1])):
            (directory / name).mkdir(exist_ok=True)
            Image.fromarray(np.roll(pixels, 7 * seed, 0)).save(directory / name / f"{seed}.png")
    return directory / "photos", directory / "masks"
