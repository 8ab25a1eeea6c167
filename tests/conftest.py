import sys
from dataclasses import dataclass
from functools import cache

import pytest
from hypothesis import settings

import unshade
from unshade.cli.app import main

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@dataclass
class CliResult:
    code: int
    out: str
    err: str


@pytest.fixture(scope="session")
def remover():
    return unshade.Remover(threads=1)


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def export_tiny_model(tmp_path_factory):
    """Return a function that gives a tiny model's checkpoint or, with `precision`, its ONNX file. Each is made once."""
    from unshade.export.onnx import export_onnx
    from unshade.models.checkpoint import load_checkpoint, save_checkpoint

    from support.tiny_models import build_tiny_model

    directory = tmp_path_factory.mktemp("models")

    @cache
    def get_model_path(name, precision=None, *, attention_op=True):
        if precision is None:
            save_checkpoint(build_tiny_model(name), path := directory / f"{name}.safetensors")
        else:
            path = directory / f"{name}-{precision}-{attention_op}.onnx"
            export_onnx(load_checkpoint(get_model_path(name)), path, precision, attention_op=attention_op)
        return path

    return get_model_path


@pytest.fixture
def run_cli(capfd, monkeypatch):
    """Return a function that runs a command in this process, checks its exit `code`, and captures native output too."""

    def run(*arguments, code=0):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["unshade", *map(str, arguments)])
        monkeypatch.setattr("signal.signal", lambda *_: None)
        with pytest.raises(SystemExit) as exit_info:
            main()
        result = CliResult(exit_info.value.code or 0, *capfd.readouterr())
        assert result.code == code, result.err
        return result

    return run


@pytest.fixture
def run_failing_cli(run_cli, tmp_path):
    """Return a function that runs a command and returns its one error line. No file in `tmp_path` may change."""

    def read_all_files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(*arguments):
        initial_files = read_all_files()
        (line,) = run_cli(*arguments, code=1).err.splitlines()
        assert read_all_files() == initial_files
        return line

    return run
