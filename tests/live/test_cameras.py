"""V4L2 and CSI sources, with no real device."""

import pytest
from sessions import make_test_source, start_session

from unshade.benchmarks.live import wait_for_frames
from unshade.runtime.live import sources
from unshade.runtime.live.camera_caps import select_camera_caps
from unshade.runtime.live.credentials import SecurityOptions
from unshade.runtime.live.gst import Gst, parse_pipeline
from unshade.runtime.live.options import SourceOptions


@pytest.mark.parametrize(
    ("media_type", "encoder"), [("video/x-raw,format=YUY2", "identity"), ("image/jpeg", "jpegenc")]
)
def test_v4l2_pipeline_decodes_raw_video_and_mjpeg(remover, monkeypatch, media_type, encoder):
    cameras = []

    def parse_with_fake_camera(description):
        """Leave the v4l2src unlinked and closed, and feed the rest of the pipeline with a test pattern."""
        pipeline = parse_pipeline(description.replace("!", f"videotestsrc is-live=true ! {encoder} !", 1))
        cameras.append(pipeline.get_by_name("camera"))
        cameras[-1].set_locked_state(True)
        return pipeline

    available_caps = Gst.Caps.from_string(f"{media_type},width=192,height=96,framerate=30/1")
    monkeypatch.setattr(sources, "_query_v4l2_caps", lambda device: available_caps)
    monkeypatch.setattr(sources, "parse_pipeline", parse_with_fake_camera)
    with start_session(remover.stream(), "97") as session:
        wait_for_frames(session, 2)
    report = session.build_report()
    assert [camera.get_property("device") for camera in cameras] == ["/dev/video97"]
    assert report["size"] == "192x96"
    assert report["decoder"] == ("jpegdec (software)" if encoder == "jpegenc" else None)


@pytest.mark.parametrize("has_opaque_structures", [False, True])
def test_camera_caps_are_in_system_memory(monkeypatch, has_opaque_structures):
    if has_opaque_structures:  # As in gst-python 1.26.2.
        monkeypatch.setattr(Gst.Caps, "get_structure", lambda *_: object())
    mode = "width=640,height=480,framerate=30/1"
    available_caps = f"video/x-raw(memory:DMABuf),format=DMA_DRM,drm-format=YUYV,{mode};video/x-raw,format=YUY2,{mode}"
    assert select_camera_caps(Gst.Caps.from_string(available_caps)).is_equal(
        Gst.Caps.from_string(f"video/x-raw,format=YUY2,{mode}")
    )


def test_camera_caps_prefer_frame_rate_then_size():
    available_caps = Gst.Caps.from_string(
        "video/x-raw,format=YUY2,width=1920,height=1080,framerate=5/1;"
        "video/x-raw,format=YUY2,width=640,height=480,framerate={30/1,15/1};"
        "image/jpeg,width=3840,height=2160,framerate=30/1;"
        "image/jpeg,width=1920,height=1080,framerate={15/1,30/1};"
        "video/x-h264,width=1920,height=1080,framerate=60/1"
    )
    assert select_camera_caps(available_caps).is_equal(
        Gst.Caps.from_string("image/jpeg,width=1920,height=1080,framerate=30/1")
    )


@pytest.mark.parametrize(
    ("options", "expected_mode"),
    [
        ({"size": (640, 480)}, "video/x-raw,format=YUY2,width=640,height=480,framerate=60/1"),
        ({"size": (640, 480), "fps": 20}, "video/x-raw,format=YUY2,width=640,height=480,framerate=30/1"),
        ({"size": (320, 240), "fps": 15}, "video/x-raw,format=YUY2,width=640,height=480,framerate=15/1"),
        ({"size": (800, 600)}, "image/jpeg,width=1920,height=1080,framerate=30000/1001"),
        ({"size": (3840, 2160)}, "image/jpeg,width=1920,height=1080,framerate=30000/1001"),
        ({"fps": 30}, "image/jpeg,width=1920,height=1080,framerate=30000/1001"),
        ({"fps": 60}, "video/x-raw,format=YUY2,width=640,height=480,framerate=60/1"),
    ],
)
def test_camera_caps_cover_requested_size_and_rate(options, expected_mode):
    available_caps = Gst.Caps.from_string(
        "video/x-raw,format=YUY2,width=1920,height=1080,framerate=5/1;"
        "video/x-raw,format=YUY2,width=640,height=480,framerate={60/1,30/1,15/1};"
        "image/jpeg,width=1920,height=1080,framerate={15/1,30000/1001}"
    )
    assert select_camera_caps(available_caps, SourceOptions(**options)).is_equal(Gst.Caps.from_string(expected_mode))


def test_session_runs_with_opaque_caps_structures(run_cli, monkeypatch):
    monkeypatch.setattr(Gst.Caps, "get_structure", lambda *_: object())
    assert "2 frames in" in run_cli("live", make_test_source(frame_count=2), "--to", "null").err


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("csi", "sensor-id=0 ! video/x-raw(memory:NVMM),width=1920,height=1080,framerate=30/1"),
        ("csi:1,4608x2592@14", "sensor-id=1 ! video/x-raw(memory:NVMM),width=4608,height=2592,framerate=14/1"),
    ],
)
def test_csi_address_sets_sensor_size_and_frame_rate(monkeypatch, address, expected):
    monkeypatch.setattr(sources, "parse_pipeline", str)
    assert expected in sources.parse_source(address, SecurityOptions()).build_pipeline()
