import logging

import pytest

from unshade.data.datasets import find_pairs
from unshade.training.sampling.image_store import load_image_store

from support.manifests import make_manifest
from support.media import make_pairs


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """The directory of a dataset of three pairs. Tests must not modify it."""
    return make_pairs(tmp_path_factory.mktemp("data") / "pairs")


@pytest.fixture(scope="session")
def image_store(dataset):
    return load_image_store(find_pairs(dataset), sorted((dataset / "target").iterdir()), [], 64 * 96)


@pytest.fixture
def log_messages(caplog, monkeypatch):
    """Collects the trainer's messages. `caplog` alone misses them once the CLI has disabled propagation."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    caplog.set_level(logging.INFO, "unshade.training")
    monkeypatch.setattr(logging.getLogger("unshade.training"), "handlers", [handler])
    return messages


@pytest.fixture(scope="session")
def manifest_path(tmp_path_factory):
    """A manifest with every kind of row. Tests must not modify it."""
    return make_manifest(tmp_path_factory.mktemp("manifest"))
