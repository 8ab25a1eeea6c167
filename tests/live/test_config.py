"""`unshade live --config`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sessions import make_test_source, start_camera

from support.media import decode_frames

SOURCE = make_test_source(fps=10, frame_count=2)


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_command_line_overrides_tables_which_override_top_level(run_cli):
    Path("c.toml").write_text(
        f'\ufeffsize = "64x48"\r\nto = "null"\nreport = "r.json"\ntarget-fps = 5\n'
        f'[[sources]]\nname = "front"\nsource = "{SOURCE}"\nsize = "96x64"\nto = ["own.mkv"]\n'
        f'[[sources]]\nsource = "{SOURCE}"\n'
    )
    run_cli("live", "--config", "c.toml")
    report = json.loads(Path("r.json").read_text())
    actual = [(source["name"], source["size"], source["sinks"][0]["name"]) for source in report["sources"]]
    assert actual == [("front", "96x64", "own.mkv"), ("cam1", "64x48", "null")]
    assert report["target_fps"] == 5
    run_cli("live", "--size", "32x32", "--to", "null", "--config", "c.toml")
    assert [source["size"] for source in json.loads(Path("r.json").read_text())["sources"]] == ["32x32"] * 2


def test_shipped_example_runs(run_cli):
    example_path = Path(__file__).parents[2] / "deploy" / "live.toml"
    run_cli("live", SOURCE, "--config", example_path, "--to", "{name}/%06d.mkv", "--metrics", ":0")
    assert decode_frames(Path("cam0/000000.mkv"))[0].width == 640


@pytest.mark.parametrize("reference", ["${FRONT_PASSWORD}", "${file:password.txt}"])
def test_secret_comes_from_variable_or_file(run_cli, monkeypatch, reference):
    password = "s3cret@/%41 x"
    monkeypatch.setenv("FRONT_PASSWORD", password)
    Path("password.txt").write_text(f"{password}\n")
    with start_camera(password=password) as camera:
        Path("c.toml").write_text(f'source = "rtsp://admin:{reference}@127.0.0.1:{camera.port}/camera"\nto = "null"')
        stderr = run_cli("live", "--config", "c.toml", "--duration", 0.3, "--report", "r.json").err
    assert "s3cret" not in stderr + Path("r.json").read_text()


def test_secret_in_mistyped_url_is_masked(run_failing_cli, monkeypatch):
    monkeypatch.setenv("FRONT_PASSWORD", "s3cret")
    Path("c.toml").write_text('source = "rtsp:/admin:${FRONT_PASSWORD}@127.0.0.1/camera"')
    assert "s3cret" not in run_failing_cli("live", "--config", "c.toml", "--to", "null")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("strenght = 1", "c.toml: strenght: no such key"),
        ("strength = ", "c.toml: is not valid TOML"),
        ("strength = 3", "must be from 0 to 2"),
        ('threads = "many"', "c.toml: threads: "),
        ("threads = 1.5", "c.toml: threads: "),
        ('wait = "no"', "expected true or false"),
        ("size = [640, 480]", "expected a string or a number"),
        ('source = "${UNSHADE_UNSET}"', "UNSHADE_UNSET is not set"),
        ('source = "${file:missing}"', "missing: cannot be read"),
        ('[[sources]]\nname = "a"', "needs one source"),
        ('[[sources]]\nsource = 0\nmodel = "swift"', "model: no such key"),
        ("", "no source is given"),
    ],
)
def test_invalid_config_gives_one_line_error(run_failing_cli, text, expected_message):
    Path("c.toml").write_text(text)
    assert expected_message in run_failing_cli("live", "--config", "c.toml")


def test_password_that_the_shell_split_into_sources_is_masked():
    sources = ["rtsp://admin:correct", "horse", "battery@127.0.0.1/cam"]
    command = [sys.executable, "-m", "unshade", "live", *sources, "--to", "null"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "***" in result.stderr
    assert not re.search("correct|horse|battery", result.stdout + result.stderr)
