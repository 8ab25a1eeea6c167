import pytest

import unshade

from support.stored_files import FIXTURES


@pytest.fixture(scope="session")
def tiny_remover():
    """A model that is fast enough for clips of a hundred frames."""
    return unshade.Remover(FIXTURES / "onnx/version-2.onnx", backend="onnxruntime", threads=1)
