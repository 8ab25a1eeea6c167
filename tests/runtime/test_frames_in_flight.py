"""`Stream.process_frames`: several frames at once, the look-ahead, and idle scenes."""

import itertools
import time

import cv2
import numpy as np
import pytest

import unshade
from unshade.core.model_info import ModelInfo
from unshade.core.pixel_formats import wrap_frame
from unshade.runtime.backends.base import Backend
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.stream import Stream

from support.media import make_shadow_image


class MarkerBackend(Backend):
    """Brightens the left half of an image by the log gain that its top right corner encodes, after a random delay."""

    name = "marker"
    info = ModelInfo("marker", 64 * 64, 16, side=64)

    def __init__(self):
        self.call_count = 0

    def run(self, images, masks=None):
        self.call_count += 1
        if images[0, 0, 0, -1] == 1:
            raise unshade.BackendError("marker")
        time.sleep(hash(images.tobytes()) % 3 / 1000)
        matte = np.zeros_like(images[:, :1])
        matte[..., :32] = 1
        return np.repeat(matte * images[0, 0, 0, -1], 3, 1), matte


def make_marked_frame(marker, level=60):
    frame = np.full((64, 64, 3), level, np.uint8)
    frame[0, -1] = marker
    return frame


def measure_gains(results, level=60):
    return np.log([result[8:, :24].mean() / level for result in results])


@pytest.fixture(scope="module")
def remover():
    return unshade.Remover(threads=3)


@pytest.mark.parametrize("pixel_format", ["rgb", "gray"])
def test_results_equal_those_of_process(remover, pixel_format):
    frames = [make_shadow_image(index=index) for index in (0, 1, 1, 1, 2, 60, 61)] + [make_shadow_image(200, 120)] * 2
    frames = [frame if pixel_format == "rgb" else frame[..., 1] for frame in frames]
    serial_stream = remover.stream(0.9)
    stream = remover.stream(0.9)
    for frame, result in zip(frames, stream.process_frames(frames, pixel_format), strict=True):
        assert np.array_equal(result, serial_stream.process(frame, pixel_format))
        assert np.array_equal(stream.matte, serial_stream.matte)
    assert stream.report()["frames"] == len(frames)
    assert stream.report()["idle_frames"] == serial_stream.report()["idle_frames"] == 3


@pytest.mark.parametrize(("look_ahead", "max_lead"), [(False, 4), (True, 19)])
def test_endless_source_is_read_a_bounded_distance_ahead_and_may_reuse_its_memory(look_ahead, max_lead):
    frame = make_marked_frame(0)
    indices = []

    def read_frames():
        for index in itertools.count():
            indices.append(index)
            frame[-1, -1] = index
            yield frame

    results = Stream(MarkerBackend(), threads=3).process_frames(read_frames(), look_ahead=look_ahead)
    for index, result in zip(range(60), results, strict=False):
        assert result[-1, -1, 0] == index
        assert len(indices) - index <= max_lead


@pytest.mark.parametrize("look_ahead", [False, True])
@pytest.mark.parametrize("bad_frame", [None, make_marked_frame(255)])
def test_error_follows_earlier_results_and_leaves_stream_usable(look_ahead, bad_frame):
    stream = Stream(MarkerBackend(), threads=2)
    frames = [*map(make_marked_frame, range(0, 100, 20)), bad_frame, make_marked_frame(0)]
    results = []
    with pytest.raises((TypeError, unshade.BackendError)):
        results.extend(stream.process_frames(frames, look_ahead=look_ahead))
    assert len(results) == 5
    assert stream.process(frames[0]).shape == frames[0].shape


def test_look_ahead_spreads_a_step_in_gain_and_keeps_lit_pixels():
    frames = [make_marked_frame(marker) for marker in [50] * 20 + [200] * 30]
    causal, settled = (
        list(Stream(MarkerBackend(), threads=2).process_frames(frames, look_ahead=value)) for value in (False, True)
    )
    assert measure_gains(settled)[18] > measure_gains(causal)[18] + 0.02
    assert np.diff(measure_gains(settled)).max() < 0.8 * np.diff(measure_gains(causal)).max()
    assert all(np.array_equal(result[:, 40:], frame[:, 40:]) for result, frame in zip(settled, frames, strict=True))


def test_look_ahead_carries_nothing_across_a_cut():
    shots = [[make_marked_frame(50)] * 8, [make_marked_frame(200, level=110)] * 8]
    joined, *separate = (
        list(Stream(MarkerBackend()).process_frames(frames, look_ahead=True))
        for frames in (shots[0] + shots[1], *shots)
    )
    assert np.array_equal(joined, separate[0] + separate[1])


def test_noise_is_idle_and_a_moved_shadow_is_followed_at_once(remover):
    rng = np.random.default_rng(0)
    stream = remover.stream()
    for _ in range(6):
        stream.process((make_shadow_image(960, 540) + rng.normal(0, 3, (540, 960, 1))).clip(0, 255).astype(np.uint8))
    assert stream.report()["idle_frames"] == 5
    stream.process(make_shadow_image(960, 540, 1))
    assert stream.report()["idle_frames"] == 5


def test_chroma_noise_is_idle(remover):
    rng = np.random.default_rng(0)
    frame = cv2.cvtColor(make_shadow_image(1280, 720), cv2.COLOR_RGB2YUV_I420)
    stream = remover.stream()
    for _ in range(4):
        stream.process((frame + rng.normal(0, 3, frame.shape)).clip(0, 255).astype(np.uint8), "i420")
    assert stream.report()["idle_frames"] == 3


def test_slow_drift_is_measured_from_the_last_prediction():
    backend = MarkerBackend()
    stream = Stream(backend)
    for level in range(60, 100):
        stream.process(make_marked_frame(0, level))
    assert backend.call_count == 5
    assert stream.report()["idle_frames"] == 35


def test_idle_frames_can_be_turned_off(remover):
    stream = remover.stream(skip_idle=False)
    assert len(list(stream.process_frames([make_shadow_image()] * 3))) == 3
    assert stream.report()["idle_frames"] == 0


def test_tasks_without_frames_keep_their_position():
    frames = [wrap_frame([make_marked_frame(index)], "rgb") if index % 3 else None for index in range(40)]
    tasks = [FrameTask(frame, index) for index, frame in enumerate(frames)]
    finished = Stream(MarkerBackend(), threads=2).process_tasks(tasks, look_ahead=True)
    assert [task.payload for task in finished] == list(range(40))
