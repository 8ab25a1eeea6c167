"""The messages and exception types of a session that fails."""

import subprocess

import pytest
from sessions import LIVE_COMMAND, make_test_source

from unshade.errors import ConfigError, LiveError, MediaError, MissingDependencyError, OutputError
from unshade.runtime.live.gst import GLib, Gst, format_bus_error, make_missing_element_error, parse_pipeline
from unshade.runtime.live.session import LiveSession


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["nonesuch.mp4"], "nonesuch.mp4: no such file"),
        ([__file__], "is not a video"),
        (["97"], "no such camera"),
        (["nonesuchsrc ! queue"], "no element 'nonesuchsrc'; check the name"),
        (["videotestsrc nonesuch=1"], 'no property "nonesuch"'),
        (["videotestsrc pattern=black ! video/x-raw,format=GRAY8,width=8200,height=8200"], "limit of 67 megapixels"),
        (["audiotestsrc"], "could not link"),
        (["videotestsrc", "--to", "/dev/video97"], "modprobe v4l2loopback"),
        (["videotestsrc", "--to", "nul"], "is not a sink"),
        (["videotestsrc", "--to", "window"], "no display"),
        (["videotestsrc", "--to", "existing.mkv"], "already exists"),
        (["videotestsrc", "--to", "a.mkv", "--to", "a.mkv"], "another output"),
        (["existing.mkv", "--to", "existing.mkv", "--overwrite"], "is also an input"),
        (["97", "--to", "existing.mkv", "--overwrite"], "no such camera"),
    ],
)
def test_invalid_arguments_give_one_line_error(run_failing_cli, tmp_path, monkeypatch, arguments, expected_message):
    (tmp_path / "existing.mkv").write_bytes(b"existing")
    monkeypatch.chdir(tmp_path)
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    assert expected_message in run_failing_cli("live", *arguments)


@pytest.mark.parametrize(
    ("source", "sink", "expected_type"),
    [
        ("nonesuch.mp4", "null", MediaError),
        ("97", "null", LiveError),
        ("nonesuchsrc ! queue", "null", MissingDependencyError),
        ("videotestsrc", "nul", ConfigError),
        ("videotestsrc", "existing.mkv", OutputError),
    ],
)
def test_session_keeps_error_type(remover, tmp_path, monkeypatch, source, sink, expected_type):
    (tmp_path / "existing.mkv").write_bytes(b"existing")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(expected_type):
        LiveSession(remover.stream(), source, [sink]).run()


def test_corrupt_model_raises_instead_of_crashing():
    result = subprocess.run([*LIVE_COMMAND, make_test_source(), "--model", __file__], capture_output=True, text=True)
    assert result.returncode == 1
    assert "is not an ONNX model" in result.stderr


def test_failure_of_only_sink_ends_session_and_names_element(run_cli):
    stderr = run_cli("live", make_test_source(), "--to", "identity name=failing error-after=3 ! fakesink", code=1).err
    assert stderr.splitlines()[-1].startswith("error: identity ! fakesink: failing:")


def test_busy_camera_and_missing_plugin_errors_give_remedy():
    error = GLib.Error.new_literal(Gst.resource_error_quark(), "Device '/dev/video0' is busy", Gst.ResourceError.BUSY)
    message = Gst.Message.new_error(
        parse_pipeline("v4l2src name=camera"), error, "v4l2.c(1): f ():\nCall to S_FMT failed"
    )
    assert format_bus_error(message) == (
        "camera: Device '/dev/video0' is busy (Call to S_FMT failed); close the other program that is using the camera"
    )
    assert str(make_missing_element_error("x264enc")).endswith("install gstreamer1.0-plugins-ugly")


def test_exception_in_callback_ends_session_with_its_cause(run_failing_cli, monkeypatch):
    monkeypatch.setattr("unshade.runtime.live.capture.CapturedFrame", lambda *_: 1 / 0)
    assert "ZeroDivisionError" in run_failing_cli("live", make_test_source(), "--to", "null")
