"""The behaviour metrics, on fake models whose effect is known."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from unshade.data.triplets import Triplet
from unshade.evaluation import perception
from unshade.evaluation.behaviour import HALO_FRAME_SIZE, measure_print_contrast
from unshade.evaluation.scenes import render_page, render_road

from support.media import make_shadow_image, make_target_image


def make_fake_remover(function):
    return SimpleNamespace(remove=function, stream=lambda: SimpleNamespace(process=function))


@pytest.mark.parametrize("ink_fraction", [1.0, 0.5])
def test_print_contrast_is_the_fraction_of_ink_that_remains(ink_fraction):
    faded_page = 225 - ink_fraction * (225.0 - render_page(HALO_FRAME_SIZE))
    assert measure_print_contrast(make_fake_remover(lambda _: faded_page)) == pytest.approx(100 * ink_fraction, abs=0.5)


def test_perfect_result_has_no_false_edges_and_every_paint_edge(monkeypatch):
    monkeypatch.setattr(perception, "ROAD_COUNT", 1)
    _, target, _, _ = render_road(0)
    metrics = perception.measure_road_edges(make_fake_remover(lambda _: target))
    assert metrics["false_edge_percent"] == 0
    assert metrics["paint_edge_percent"] == 100
    assert metrics["input_false_edge_percent"] > 10


def test_erased_paint_loses_its_edges(monkeypatch):
    monkeypatch.setattr(perception, "ROAD_COUNT", 1)
    metrics = perception.measure_road_edges(make_fake_remover(lambda image: cv2.blur(image, (41, 41))))
    assert metrics["paint_edge_percent"] == 0
    assert metrics["input_paint_edge_percent"] > 50


def test_moving_shadow_raises_the_flow_error_and_an_identity_model_keeps_it():
    triplet = Triplet(make_shadow_image(320, 192), make_target_image(320, 192))
    metrics = perception.measure_flow_error(make_fake_remover(np.copy), triplet)
    assert metrics["flow_error"] == pytest.approx(metrics["input_flow_error"])
    assert metrics["target_flow_error"] < 0.5
    assert metrics["input_flow_error"] > 2
