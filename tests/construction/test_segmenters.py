"""The SAM segmenter's own logic. A fake replaces the Transformers pipeline, which needs a download."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

from unshade.construction.segmenters import open_segmenter
from unshade.models.errors import PretrainedModelError


@pytest.fixture
def fake_transformers(monkeypatch):
    module = SimpleNamespace()
    monkeypatch.setitem(sys.modules, "transformers", module)
    return module


def test_sam_runs_downsampled_and_the_smallest_mask_gives_the_label(fake_transformers):
    def generate_masks(image, **_):
        assert image.size == (320, 160)
        columns = np.arange(320)[None].repeat(160, 0)
        return {"masks": [columns < 40, columns < 200]}

    fake_transformers.pipeline = lambda *_, **__: generate_masks
    labels = open_segmenter("sam")(np.zeros((320, 640, 3), np.uint8))
    np.testing.assert_array_equal(labels, np.tile(np.repeat([2, 1, 0], [80, 320, 240]), (320, 1)))


def test_sam_load_error_names_the_model_and_the_cause(fake_transformers):
    def raise_load_error(*_, **__):
        raise OSError("No such repository")

    fake_transformers.pipeline = raise_load_error
    with pytest.raises(PretrainedModelError, match=r"missing/sam.*No such repository"):
        open_segmenter("missing/sam")
