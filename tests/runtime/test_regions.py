"""`region` and `exclude`, and the full-size matte."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import unshade
from unshade.core.frame import Frame
from unshade.core.model_info import ModelInfo
from unshade.core.pixel_formats import SHAPE_DESCRIPTIONS, allocate_planes, wrap_frame
from unshade.runtime.backends.base import Backend
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.regions import Regions
from unshade.runtime.stream import Stream

from support.media import make_shadow_image


class DarkPixelBackend(Backend):
    """Brightens and tints whatever is dark."""

    name = "dark"
    info = ModelInfo("dark", 64 * 64, 16, side=64, tile_overlap=16)

    def run(self, images, masks=None):
        matte = ((0.8 - images[:, 1:2]) / 0.4).clip(0, 1)
        return matte * np.float32([0.7, 0.5, 0.2])[:, None, None], matte


def correct_grey_frame(region=None, exclude=None, *, pixel_format="rgb", mode="scaled", size=(200, 100)):
    frame = wrap_frame([plane + 100 for plane in allocate_planes(pixel_format, size)], pixel_format)
    Stream(DarkPixelBackend(), mode=mode, regions=Regions(region, exclude)).process_in_place(frame)
    return frame.planes


@settings(max_examples=40)
@given(
    rectangle=st.tuples(st.integers(0, 150), st.integers(0, 70), st.integers(8, 300), st.integers(8, 300)),
    pixel_format=st.sampled_from(sorted(SHAPE_DESCRIPTIONS)),
    mode=st.sampled_from(["scaled", "tiled"]),
)
def test_samples_of_protected_pixels_are_identical(rectangle, pixel_format, mode):
    x, y, width, height = rectangle
    is_inside = np.zeros((100, 200), bool)
    is_inside[y : y + height, x : x + width] = True
    for areas, is_protected in (((rectangle, None), ~is_inside), ((None, rectangle), is_inside)):
        planes = correct_grey_frame(*areas, pixel_format=pixel_format, mode=mode)
        for plane in planes:
            assert (cv2.resize(plane, (200, 100), interpolation=cv2.INTER_NEAREST)[is_protected] == 100).all()
        assert is_protected.mean() > 0.9 or planes[0].max() == correct_grey_frame(pixel_format=pixel_format)[0].max()


def test_rectangle_is_feathered_inwards_but_not_at_the_border():
    row = correct_grey_frame("0,0,300,500", size=(600, 500))[0][0]
    assert (row[:290] == row[0]).all()
    assert (np.diff(row[289:301].astype(int)) < 0).all()
    assert (row[300:] == 100).all()


@pytest.mark.parametrize("form", ["array", "float", "pillow", "file", "directory"])
def test_grey_mask_is_partial_strength(form, tmp_path):
    mask = np.repeat(np.uint8([[0, 3, 128, 255]]), 2, 0)
    Image.fromarray(mask).save(tmp_path / "0.png")
    areas = {"array": mask, "float": mask / 255, "pillow": Image.fromarray(mask), "file": str(tmp_path / "0.png")}
    full = int(correct_grey_frame()[0][0, 0])
    assert correct_grey_frame(areas.get(form, tmp_path))[0][0, 25::50].tolist() == pytest.approx(
        [100, 100, (100 + full) / 2, full], abs=0.8
    )


def test_exclude_overrides_region_and_matte_follows_both():
    stream = Stream(DarkPixelBackend(), regions=Regions((0, 0, 100, 100), (0, 0, 200, 50)))
    task = FrameTask(wrap_frame([np.full((100, 200), 50, np.uint8)], "gray"), None, needs_full_matte=True)
    stream.process_task(task)
    assert (task.frame.planes[0][25::50, 50::100] > 50).tolist() == [[False, False], [True, False]]
    assert task.full_matte[25::50, 50::100].tolist() == [[0, 0], [65535, 0]]
    assert stream.matte[16::32, 16::32].tolist() == [[0, 0], [1, 0]]


def test_rectangle_is_in_upright_coordinates():
    plane = np.full((100, 200), 50, np.uint8)
    frame = Frame((plane,), wrap_frame([plane], "gray").encoding, quarter_turns=1)
    Stream(DarkPixelBackend(), regions=Regions("0,150,100,50", None)).process_in_place(frame)
    assert np.flatnonzero((np.rot90(plane) > 50).any(1)).tolist() == list(range(150, 200))


@pytest.mark.parametrize(
    ("area", "message"),
    [
        ("1,2,3", "X,Y,W,H"),
        ("x" * 5000, "X,Y,W,H"),
        ("0,0,0,5", "1 or more"),
        ((-1, 0, 5, 5), "0 or more"),
        ((0.5, 0, 5, 5), "four integers"),
        ("9000,0,5,5", "outside"),
        (np.ones((50, 5), np.uint8), "shape"),
    ],
)
def test_invalid_area_raises_config_error(area, message):
    with pytest.raises(unshade.ConfigError, match=message):
        unshade.remove(make_shadow_image(), region=area)


def test_full_matte_is_as_sharp_as_the_frame():
    plane = np.full((640, 640), 220, np.uint8)
    plane[:, :325] = 90
    task = FrameTask(wrap_frame([plane], "gray"), None, show_matte=True)
    Stream(DarkPixelBackend()).process_task(task)
    assert plane[:, :325].min() > 215
    assert plane[:, 325:].max() < 40
