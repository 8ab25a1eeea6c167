import json
import os
import subprocess

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from unshade.evaluation.metrics import compute_psnr
from unshade.runtime.live.buffers import PIXEL_FORMATS, BufferLayout
from unshade.runtime.live.element import UnshadeElement
from unshade.runtime.live.gst import Gst, GstVideo, parse_pipeline

from support.media import compute_psnr_gain, make_shadow_image
from support.processes import NO_NETWORK

RGB_CAPS = "video/x-raw,format=RGB,width=160,height=96"
MOVING_FRAMES = [np.roll(make_shadow_image(), 3 * index, 1) for index in range(12)]
TIMEOUT = 60 * Gst.SECOND

Gst.Element.register(None, "unshade", Gst.Rank.NONE, UnshadeElement)


class PipelineHarness:
    """Pushes one buffer at a time through a pipeline."""

    def __init__(self, description, caps, *, framerate="30/1", is_live=False):
        source = f"appsrc name=in format=time is-live={is_live} caps={caps},framerate={framerate}"
        self.pipeline = parse_pipeline(f"{source} ! {description} ! appsink name=out sync=false")

    def __enter__(self):
        self.pipeline.set_state(Gst.State.PLAYING)
        return self

    def __exit__(self, *_):
        self.pipeline.set_state(Gst.State.NULL)

    def process_frame(self, data):
        buffer = Gst.Buffer.new_wrapped(data.tobytes())
        self.pipeline.get_by_name("in").emit("push-buffer", buffer)
        result = self.pipeline.get_by_name("out").emit("try-pull-sample", TIMEOUT).get_buffer()
        return np.frombuffer(result.extract_dup(0, result.get_size()), np.uint8)


@pytest.mark.parametrize("pixel_format", PIXEL_FORMATS)
@pytest.mark.parametrize(("width", "height"), [(322, 180), (161, 97)])
def test_every_format_is_processed_with_padded_rows(remover, pixel_format, width, height):
    rgba = np.asarray(Image.fromarray(make_shadow_image(width, height)).convert("RGBA"))
    rgba_caps = f"video/x-raw,format=RGBA,width={width},height={height}"
    outputs = {}
    for element in ("identity", "unshade", "unshade strength=0"):
        description = f"videoconvert ! video/x-raw,format={pixel_format} ! {element} ! videoconvert"
        with PipelineHarness(f"{description} ! video/x-raw,format=RGBA", rgba_caps) as harness:
            outputs[element] = harness.process_frame(rgba).reshape(rgba.shape)[..., :3]
    assert compute_psnr(outputs["unshade"], remover.remove(outputs["identity"])) > 35
    assert compute_psnr(outputs["unshade"], outputs["identity"]) < 28
    assert np.array_equal(outputs["unshade strength=0"], outputs["identity"])


@pytest.mark.parametrize(
    ("colorimetry", "matrix", "full_range"), [("bt601", "bt601", False), ("1:3:5:1", "bt709", True)]
)
def test_element_uses_colorimetry_of_caps(remover, colorimetry, matrix, full_range):
    frame = av.VideoFrame.from_ndarray(make_shadow_image(), "rgb24").to_ndarray(format="yuv420p")
    with PipelineHarness(
        "unshade", f"video/x-raw,format=I420,width=160,height=96,colorimetry={colorimetry}"
    ) as harness:
        assert np.array_equal(
            harness.process_frame(frame),
            remover.stream().process(frame, "i420", matrix=matrix, full_range=full_range).ravel(),
        )


def test_buffer_strides_are_used_and_padding_is_unchanged(remover):
    padded = np.full((96, 200, 3), 7, np.uint8)
    padded[:, 4:164] = make_shadow_image()
    buffer = Gst.Buffer.new_wrapped(padded.tobytes())
    GstVideo.buffer_add_video_meta_full(buffer, 0, GstVideo.VideoFormat.RGB, 160, 96, 1, [12, 0, 0, 0], [600, 0, 0, 0])
    layout = BufferLayout(Gst.Caps.from_string("video/x-raw,format=RGB,width=160,height=96"))
    with layout.map_planes(buffer, writable=True) as planes:
        remover.stream().process_in_place(layout.wrap_planes(planes))
    padded[:, 4:164] = remover.remove(make_shadow_image())
    assert buffer.extract_dup(0, buffer.get_size()) == padded.tobytes()


def test_strength_changes_while_playing_and_statistics_count_frames():
    with PipelineHarness("unshade name=filter", RGB_CAPS) as harness:
        element = harness.pipeline.get_by_name("filter")
        assert compute_psnr_gain(harness.process_frame(make_shadow_image()).reshape(96, 160, 3)) > 6
        element.set_property("strength", 0)
        assert np.array_equal(harness.process_frame(make_shadow_image()), make_shadow_image().ravel())
        assert json.loads(element.get_property("statistics"))["frames"] == 2


def test_region_and_exclude_match_api(remover):
    description = "unshade region=0,0,80,96 exclude=10,10,20,20 threads=1"
    with PipelineHarness(description, RGB_CAPS) as harness:
        actual = harness.process_frame(make_shadow_image())
    expected = remover.stream(region="0,0,80,96", exclude="10,10,20,20").process(make_shadow_image())
    assert np.array_equal(actual, expected.ravel())


@pytest.mark.parametrize("pixel_format", ["GRAY8", "UYVY", "BGRx"])
def test_matte_is_white_in_shadow(remover, pixel_format):
    description = f"videoconvert ! video/x-raw,format={pixel_format} ! unshade matte=true ! videoconvert"
    with PipelineHarness(f"{description} ! video/x-raw,format=RGB", RGB_CAPS) as harness:
        matte = harness.process_frame(make_shadow_image()).reshape(96, 160, 3) / 255
    stream = remover.stream()
    stream.process(make_shadow_image())
    assert matte.max() > 0.9
    assert np.abs(matte - cv2.resize(stream.matte, (160, 96))[..., None]).mean() < 0.05


def push_frames(harness, frames):
    for index, frame in enumerate(frames):
        buffer = Gst.Buffer.new_wrapped(frame.tobytes())
        buffer.pts = index * Gst.MSECOND
        harness.pipeline.get_by_name("in").emit("push-buffer", buffer)


@pytest.mark.parametrize(("properties", "expects_in_flight"), [("", True), ("in-flight=false", False)])
def test_frames_in_flight_keep_results_order_and_end_of_stream(remover, properties, expects_in_flight):
    with PipelineHarness(f"unshade name=filter threads=3 {properties}", RGB_CAPS) as harness:
        push_frames(harness, MOVING_FRAMES)
        harness.pipeline.get_by_name("in").emit("end-of-stream")
        sink = harness.pipeline.get_by_name("out")
        buffers = [sample.get_buffer() for sample in iter(lambda: sink.emit("try-pull-sample", TIMEOUT), None)]
        statistics = json.loads(harness.pipeline.get_by_name("filter").get_property("statistics"))
    stream = remover.stream()
    assert [buffer.pts for buffer in buffers] == [index * Gst.MSECOND for index in range(12)]
    for buffer, frame in zip(buffers, MOVING_FRAMES, strict=True):
        assert buffer.extract_dup(0, buffer.get_size()) == stream.process(frame).tobytes()
    assert (statistics["in_flight"]["frames"] > 0) == expects_in_flight


@pytest.mark.parametrize("framerate", ["1000/1", "0/1"])
def test_fast_live_source_adds_latency_of_frames_in_flight(framerate):
    with PipelineHarness("unshade name=filter threads=2", RGB_CAPS, framerate=framerate, is_live=True) as harness:
        element = harness.pipeline.get_by_name("filter")
        push_frames(harness, MOVING_FRAMES)
        bus = harness.pipeline.get_bus()
        messages = iter(lambda: bus.timed_pop_filtered(TIMEOUT, Gst.MessageType.LATENCY), None)
        assert any(message.src == element for message in messages)
        queries = [Gst.Query.new_latency(), Gst.Query.new_latency()]
        assert element.sinkpad.peer_query(queries[0])
        assert element.srcpad.query(queries[1])
    assert queries[1].parse_latency()[1] - queries[0].parse_latency()[1] == 2 * Gst.MSECOND


def test_flushing_seek_discards_frames_in_flight():
    source = "videotestsrc pattern=snow ! video/x-raw,width=160,height=96,framerate=10/1"
    pipeline = parse_pipeline(f"{source} ! unshade threads=3 ! appsink name=out sync=false max-buffers=1")
    pipeline.set_state(Gst.State.PLAYING)
    try:
        for start_seconds in (100, 50, 0):
            assert pipeline.get_state(TIMEOUT)[0] == Gst.StateChangeReturn.SUCCESS
            assert pipeline.seek_simple(Gst.Format.TIME, Gst.SeekFlags.FLUSH, start_seconds * Gst.SECOND)
            samples = [pipeline.get_by_name("out").emit("try-pull-sample", TIMEOUT) for _ in range(8)]
            expected = [start_seconds * Gst.SECOND + index * Gst.SECOND // 10 for index in range(8)]
            assert [sample.get_buffer().pts for sample in samples] == expected
    finally:
        pipeline.set_state(Gst.State.NULL)


def test_element_loads_in_gst_launch_pipeline(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    environment = os.environ | {"GST_PLUGIN_PATH": run_cli("plugin-path").out.strip(), "ORT_DISABLE_TELEMETRY": ""}
    Image.fromarray(make_shadow_image()).save(tmp_path / "in.png")

    def launch_pipeline(element):
        command_line = (
            f"gst-launch-1.0 filesrc location=in.png ! pngdec ! {element} ! pngenc ! filesink location=out.png"
        )
        command = [*NO_NETWORK, *command_line.split()]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert launch_pipeline("unshade").returncode == 0
    assert not (tmp_path / "cache/Microsoft").exists()  # ONNX Runtime's telemetry queue.
    assert compute_psnr_gain(np.asarray(Image.open(tmp_path / "out.png"))) > 6
    assert "nonesuch.onnx: no such model" in launch_pipeline("unshade model=nonesuch.onnx").stderr
    assert "in.png: is damaged" in launch_pipeline("unshade model=in.png").stderr
    assert "`region` must be X,Y,W,H" in launch_pipeline("unshade region=1,2,3").stderr
