"""The choice between serial and concurrent frames, and their delivery."""

import math

import numpy as np
import pytest
from sessions import make_test_source

from unshade.benchmarks.live import SlowBackend
from unshade.core.pixel_formats import wrap_frame
from unshade.errors import ConfigError
from unshade.runtime.frame_task import FrameTask
from unshade.runtime.live.in_flight import AdaptiveRunner, InFlightPolicy
from unshade.runtime.live.session import LiveSession
from unshade.runtime.stream import Stream

from support.media import make_video


def feed_policy(policy, durations, source_interval):
    for seconds in durations:
        policy.add_duration(seconds, is_concurrent=policy.update_choice(source_interval))
    return policy.update_choice(source_interval)


def run_images(stream, images, source_interval, on_done):
    runner = AdaptiveRunner(stream, on_done)
    for image in images:
        result = image.copy()
        runner.run_task(FrameTask(wrap_frame([result], "rgb"), result), source_interval)
    runner.drain()
    return runner.build_report()


@pytest.fixture
def images():
    return np.random.default_rng(0).integers(0, 256, (10, 48, 64, 3), np.uint8)


@pytest.mark.parametrize("is_reversible", [True, False])
def test_policy_follows_load_and_ignores_one_slow_frame(is_reversible):
    policy = InFlightPolicy(is_reversible=is_reversible)
    assert not feed_policy(policy, [0.01] * 5 + [1] + [0.01] * 5, 1 / 60)
    assert feed_policy(policy, [0.03] * 100, 1 / 60)
    assert feed_policy(policy, [0.012] * 20, 1 / 60) is not is_reversible


def test_policy_retries_serial_processing_ever_more_rarely():
    policy = InFlightPolicy()
    choices = [feed_policy(policy, [0.02], 1 / 60) for _ in range(2000)]
    assert 10 <= choices[:500].count(False) <= 20
    assert choices[1000:].count(False) <= 6


@pytest.mark.parametrize(("source_interval", "expected_count"), [(math.inf, 0), (0, 6)])
def test_runner_delivers_serial_results_in_order(remover, images, source_interval, expected_count):
    results = []
    report = run_images(Stream(remover.backend, threads=2), images, source_interval, results.append)
    reference_stream = remover.stream()
    assert report["frames"] == expected_count
    for image, task in zip(images, results, strict=True):
        np.testing.assert_allclose(task.payload, reference_stream.process(image), atol=1)


def test_error_in_flight_is_raised_and_ends_delivery(remover, images):
    results = []

    def fail_on_sixth(task):
        results.append(task)
        if len(results) == 6:
            raise ConfigError("sixth")

    with pytest.raises(ConfigError, match="sixth"):
        run_images(Stream(remover.backend, threads=2), images, 0, fail_on_sixth)
    assert len(results) == 6


def test_session_puts_frames_of_fast_source_in_flight(remover):
    stream = Stream(SlowBackend(remover.backend, min_seconds=0.06), threads=2)
    session = LiveSession(stream, make_test_source(fps=30, frame_count=45, pattern="snow"), ["null"])
    session.run()
    report = session.build_report()
    assert report["frames_in"] == report["frames_out"] + report["frames_dropped"] == 45
    assert report["in_flight"]["frames"] >= report["frames_out"] / 2


def test_idle_frames_are_counted_after_capacity_is_measured(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("unshade.cli.live_run.choose_thread_count", lambda _: 1)
    source = make_video(tmp_path / "in.mp4", 1)
    description = f"filesrc location={source} ! decodebin ! imagefreeze num-buffers=14"
    stderr = run_cli("live", description, "--to", tmp_path / "out.mkv").err
    assert "14 out, 0 dropped; 8 of an idle scene skipped the network" in stderr
