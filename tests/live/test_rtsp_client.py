"""RTSP cameras as sources: reconnection, passwords and certificates."""

import json
import signal
import subprocess

import pytest
from sessions import CAMERA_PASSWORD, start_camera, start_session

from unshade.benchmarks.live import wait_for_frames, wait_until
from unshade.errors import AuthenticationError
from unshade.runtime.live.session import LiveSession

from support.media import decode_frames


def test_session_reconnects_after_camera_restarts_at_another_size(remover, log_messages, tmp_path):
    with start_camera() as camera, start_session(remover.stream(), camera.url, str(tmp_path / "out.mkv")) as session:
        camera.kill()
        wait_until(lambda: any("reconnecting" in message for message in log_messages))
        with start_camera(camera.port, width=192):
            wait_for_frames(session, 6)
    report = session.build_report()
    assert report["reconnects"] == 1
    assert report["size"] == "192x96"
    assert len(decode_frames(tmp_path / "out.mkv")) == report["frames_out"]
    assert "s3cret" not in json.dumps([report, log_messages])


def test_session_reconnects_after_frame_timeout(remover, log_messages, monkeypatch):
    monkeypatch.setattr("unshade.runtime.live.capture.FRAME_TIMEOUT_SECONDS", 1.0)
    with start_camera() as camera, start_session(remover.stream(), camera.url) as session:
        camera.send_signal(signal.SIGSTOP)
        wait_until(lambda: any("reconnecting" in message for message in log_messages))
        camera.send_signal(signal.SIGCONT)
        wait_until(lambda: "reconnected to the source" in log_messages)
        wait_for_frames(session)
    assert "lost the source, and reconnecting: no video for 1 s" in log_messages
    assert session.build_report()["reconnects"] >= 1


def test_wrong_password_is_reported_but_not_printed(run_failing_cli):
    with start_camera() as camera:
        line = run_failing_cli("live", camera.url.replace(CAMERA_PASSWORD, "mistaken"), "--to", "null")
    assert "check the user name and password" in line
    assert "mistaken" not in line


def test_wrong_password_raises_authentication_error(remover):
    with start_camera() as camera, pytest.raises(AuthenticationError) as raised:
        LiveSession(remover.stream(), camera.url.replace(CAMERA_PASSWORD, "mistaken"), ["null"]).run()
    assert "mistaken" not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize(
    "source",
    [
        "rtsp://admin@127.0.0.1:{}/camera",
        "rtsp://admin@127.0.0.1:{}/live@main",
        "rtspsrc location=rtsp://127.0.0.1:{}/camera user-id=admin protocols=tcp ! rtph264depay ! decodebin",
    ],
)
def test_camera_password_is_read_from_environment(remover, monkeypatch, source):
    monkeypatch.setenv("UNSHADE_CAMERA_PASSWORD", CAMERA_PASSWORD)
    with start_camera() as camera, start_session(remover.stream(), source.format(camera.port)) as session:
        assert session.queue.input_count


def test_changed_password_is_reported_and_password_file_is_reread(remover, log_messages, tmp_path):
    password_file = tmp_path / "password"
    password_file.write_text(f"\ufeff{CAMERA_PASSWORD}\r\n")
    with start_camera() as camera:
        url = f"rtsp://admin@127.0.0.1:{camera.port}/camera"
        with start_session(remover.stream(), url, camera_password_file=password_file) as session:
            camera.kill()
            camera.wait()
            with start_camera(camera.port, password="changed"):
                wait_until(lambda: any("check the user name and password" in message for message in log_messages))
                password_file.write_text("changed")
                wait_until(lambda: session.build_report()["reconnects"])
                wait_for_frames(session)
    assert any(message.startswith("cannot reconnect") for message in log_messages)


def test_self_signed_camera_requires_its_certificate(run_cli, run_failing_cli, tmp_path):
    for name in ("camera", "other"):
        openssl_command = (
            f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        )
        subprocess.run(openssl_command.split(), cwd=tmp_path, check=True, capture_output=True)
    key_file = tmp_path / "camera.key"
    key_file.write_text(key_file.read_text() + (tmp_path / "camera.pem").read_text())
    with start_camera(key_files=[key_file]) as camera:
        command = ["live", camera.url.replace("rtsp:", "rtsps:"), "--to", "null", "--duration", 0.1]
        assert "not trusted" in run_failing_cli(*command)
        assert "not trusted" in run_failing_cli(*command, "--camera-certificate", tmp_path / "other.pem")
        assert "frames in" in run_cli(*command, "--camera-certificate", tmp_path / "camera.pem").err


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["videotestsrc", "--to", "rtsp://viewer@127.0.0.1:0"], "no password"),
        (["videotestsrc", "--to", "rtsp://viewer:@127.0.0.1:0"], "no password"),
        (["videotestsrc", "--to", "rtsp://:0", "--server-password-file", "S3cret"], "cannot be read"),
        (["videotestsrc", "--to", "rtsp://:0", "--server-password-file", "/dev/null"], "expected 1 to 1024"),
        (["videotestsrc", "--to", "rtsp:/viewer:S3cret@127.0.0.1/live"], "is not a sink"),
        (["admin:S3cret@127.0.0.1/camera"], "no such file"),
        (["rtsp://admin:S3cret127.0.0.1/camera"], "the host or port is invalid"),
    ],
)
def test_credential_error_does_not_print_password(run_failing_cli, arguments, expected_message):
    line = run_failing_cli("live", *arguments)
    assert expected_message in line
    assert "S3cret" not in line
