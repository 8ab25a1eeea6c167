"""Credentials and control characters never reach a message."""

import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unshade.core.redaction import RedactionFilter, redact_secrets

MISTYPED_URLS = [
    "rtsp://admin:S3cret@127.0.0.1/cam",
    "admin:S3cret@127.0.0.1/cam",
    "rtsp:/admin:S3cret@127.0.0.1/cam",
    "rtsp//admin:S3cret@127.0.0.1/cam",
    "rtsp:admin:S3cret@127.0.0.1/cam",
    "rtsp:\\\\admin:S3cret@127.0.0.1/cam",
    "rstp://admin:S3cret@127.0.0.1/cam",
    "://admin:S3cret@127.0.0.1/cam",
    " rtsp://admin:S3cret@127.0.0.1/cam",
    "rtsp://adminS3cret@127.0.0.1/cam",
    "rtsp://admin;S3cret@127.0.0.1/cam",
    "rtsp://admin:S3cret127.0.0.1/cam",
    "rtsp://admin:S3cret%40127.0.0.1/cam",
    "rtsp://admin@S3cret:127.0.0.1/cam",
    "rtsp://admin:a//S3cret\\'@127.0.0.1/cam",
    "rtsp://admin:a@b/S3cret@127.0.0.1/cam",
    "rtsp://127.0.0.1/cam?user=admin&password=S3cret",
    "127.0.0.1/user=admin_password=S3cret_channel=1",
]


@pytest.mark.parametrize("url", MISTYPED_URLS)
def test_no_command_prints_a_password(run_cli, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for code, arguments in (
        (1, ["remove", url, "out.mp4"]),
        (2, ["doctor", url]),
        (2, [url]),
    ):
        result = run_cli(*arguments, code=code)
        assert "***" in result.err
        assert "S3cret" not in result.err + result.out


def test_password_split_by_shell_is_masked(run_cli):
    assert "horse" not in run_cli("doctor", "rtsp://admin:correct", "horse", "battery@127.0.0.1/cam", code=2).err


def test_traceback_is_masked(run_cli, monkeypatch):
    monkeypatch.setattr("unshade.cli.app.app", lambda **_: int(MISTYPED_URLS[0]))
    assert "'rtsp://***@127.0.0.1/cam'" in run_cli(MISTYPED_URLS[0], code=1).err


def test_text_without_a_secret_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "12:30@home.mp4").touch()
    arguments = ["12:30@home.mp4", "icon@2x.png", "pass=2", "author=Ann", "rtsp://127.0.0.1:554/live@main"]
    assert redact_secrets(" ".join(arguments), *arguments) == " ".join(arguments)
    assert redact_secrets("1 frame from admin:1@camera", "admin:1@camera") == "1 frame from ***@camera"


@given(st.text("@:/#?! &=xyz", max_size=8))
def test_no_part_of_a_password_survives(middle):
    password = f"QQQ{middle}ZZZ"
    url = f"rtsp://admin:{password}@127.0.0.1/a"
    for argument in (url, f'rtspsrc location="{url}" ! decodebin', f'rtspsrc user-pw="{password}" ! decodebin'):
        message = redact_secrets(f"cannot open {argument}", argument)
        assert "QQQ" not in message
        assert "ZZZ" not in message


def test_control_characters_are_escaped(run_failing_cli, tmp_path):
    line = run_failing_cli("remove", tmp_path / "\x1b[31m\r\n\x9b\u202e影.png", tmp_path / "out.png")
    assert "\\x1b[31m\\r\\n\\x9b\\u202e影.png" in line


@pytest.mark.parametrize(
    ("template", "arguments", "expected"),
    [
        ("cannot open rtsp://admin:S3%cret@127.0.0.1/cam", (), "cannot open rtsp://***@127.0.0.1/cam"),
        ("%s: attempt %d", ("rtsp://admin:S3%cret@127.0.0.1/cam", 2), "rtsp://***@127.0.0.1/cam: attempt 2"),
        ("login failed: %s", (OSError("bad password S3%cret"),), "login failed: bad password ***"),
        ("%d%% of %s", (50, "a%04d.png"), "50% of a%04d.png"),
    ],
)
def test_filter_masks_formatted_message_and_keeps_record(template, arguments, expected):
    record = logging.makeLogRecord({"msg": template, "args": arguments})
    redaction_filter = RedactionFilter("live", "rtsp://admin:S3%cret@127.0.0.1/cam")
    for _ in range(2):  # A record passes through the filter once for each handler.
        assert redaction_filter.filter(record)
        assert record.getMessage() == expected
