import json

import pytest
from encoders import NV12_ENCODER
from sessions import make_test_source, start_session

from unshade import UnshadeError
from unshade.runtime.live.options import SinkOptions
from unshade.runtime.live.session import LiveSession

from support.media import decode_frames


@pytest.mark.parametrize("pixel_format", ["I420", "YUY2", "RGB"])
def test_nv12_only_encoder_records_any_pixel_format(run_cli, tmp_path, monkeypatch, pixel_format):
    monkeypatch.setattr("unshade.runtime.live.sinks.file.find_encoder", lambda: NV12_ENCODER)
    run_cli("live", make_test_source(frame_count=2, pixel_format=pixel_format), "--to", tmp_path / "out.mkv")
    assert decode_frames(tmp_path / "out.mkv")


def test_slow_sink_drops_only_its_own_frames(remover):
    session = LiveSession(
        remover.stream(), make_test_source(fps=20, frame_count=20), ["null", "identity sleep-time=400000 ! fakesink"]
    )
    session.run()
    assert session.sinks[0].dropped_count == 0
    assert session.sinks[1].dropped_count > 0


@pytest.mark.parametrize("failing_sink", ["filesink location=/dev/full", "not-a-directory/out.mkv"])
def test_failing_sink_does_not_stop_other_sinks(run_cli, tmp_path, monkeypatch, failing_sink):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "not-a-directory").touch()
    result = run_cli(
        "live",
        make_test_source(fps=20, frame_count=20),
        "--to",
        failing_sink,
        "--to",
        "ok.mkv",
        "--report",
        "r.json",
        code=1,
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["frames_in"] == 20
    assert len(decode_frames(tmp_path / "ok.mkv")) == report["frames_out"]
    assert result.err.count("the other sinks continue") == 1
    assert [sink["error"] for sink in report["sinks"]] == [result.err.splitlines()[-1].removeprefix("error: "), None]


def test_file_created_before_first_frame_is_not_replaced(remover, tmp_path, monkeypatch):
    path = tmp_path / "out.mkv"
    monkeypatch.setattr("unshade.runtime.live.session.check_output", lambda *_, **__: path.write_text("another run's"))
    with pytest.raises(UnshadeError, match="File exists"):
        LiveSession(remover.stream(), make_test_source(), [str(path)]).run()
    assert path.read_text() == "another run's"


def test_second_session_on_same_recording_fails(remover, tmp_path):
    path = tmp_path / "out.mkv"
    with (
        start_session(remover.stream(), make_test_source(fps=10), str(path)) as session,
        pytest.raises(UnshadeError, match="another run"),
    ):
        LiveSession(remover.stream(), make_test_source(), [str(path)], sink_options=SinkOptions(overwrite=True)).run()
    assert len(decode_frames(path)) == session.build_report()["frames_out"]
    assert list(tmp_path.iterdir()) == [path]


def test_file_name_that_resembles_description_is_recorded(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli("live", make_test_source(frame_count=2), "--to", "take=1 ! x.mkv")
    assert decode_frames(tmp_path / "take=1 ! x.mkv")
