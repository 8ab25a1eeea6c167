import json

import pytest

from unshade.runtime.bundled_models import BUNDLED_MODELS

from support.media import make_shadow_images
from support.mock_openai import API_KEY, start_mock_server


@pytest.fixture(autouse=True)
def limit_default_models(monkeypatch):
    """Make `swift` the best model, since the others download a backbone."""
    monkeypatch.setattr("unshade.construction.default_model.BUNDLED_MODELS", {"swift": BUNDLED_MODELS["swift"]})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def server(monkeypatch):
    """Serve the mock API, which the real SDK calls."""
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("unshade.construction.remote.client.INITIAL_BACKOFF_SECONDS", 0.001)
    with start_mock_server() as mock_server:
        yield mock_server


@pytest.fixture
def run_construct(run_cli, server, tmp_path, output_directory):
    """Return a function that runs `unshade construct` on synthetic inputs, against `server`."""

    def run_command(*flags, image_count=1, code=0, size=(160, 96)):
        input_directories = make_shadow_images(tmp_path, image_count, size)
        common_flags = ("--base-url", server.url, "--workers", 1, "--test-share", 0)
        return run_cli("construct", *input_directories, output_directory, *common_flags, *flags, code=code)

    return run_command


@pytest.fixture
def read_record(output_directory):
    """Return a function that reads the first case's record."""
    return lambda: json.loads((output_directory / "cases/0/decisions.json").read_text())


@pytest.fixture
def read_spent_usd(output_directory):
    return lambda: json.loads((output_directory / "summary.json").read_text())["spent_usd"]
