"""The recent window, the capacity, and the verdict on a run."""

import json

import pytest
from sessions import make_test_source

from unshade.runtime.live.capacity import CapacityMeter
from unshade.runtime.live.frame_queue import LatestFrameQueue
from unshade.runtime.live.recent import RecentWindow


class FakeClock:
    now = 100.0

    def __call__(self):
        return self.now


def test_recent_window_forgets_old_frames():
    clock = FakeClock()
    window = RecentWindow(10, clock=clock)
    for latency in [0.005] * 800 + [0.1] * 80:
        clock.now += 0.125
        window.add_output(latency)
    window.add_drop()
    report = window.build_report()
    assert (report["fps"], report["frames_out"], report["frames_dropped"]) == (8, 80, 1)
    assert report["latency_ms"]["p50"] == pytest.approx(100, rel=0.01)
    clock.now += 10
    assert window.build_report()["fps"] == 0


def test_capacity_excludes_gaps_warm_up_and_idle_frames():
    clock = FakeClock()
    meter = CapacityMeter(clock=clock)
    for seconds, options in [(5, {"is_warm_up": True}), (0.01, {}), (0.001, {"is_counted": False}), (0.01, {})]:
        start_time = meter.start_frame()
        clock.now += seconds
        meter.finish_frame(start_time, **options)
        clock.now += 1
    assert meter.get_fps() == 100


def test_capacity_counts_concurrent_frames_once():
    clock = FakeClock()
    meter = CapacityMeter(clock=clock)
    start_times = [meter.start_frame(), meter.start_frame()]
    clock.now += 0.02
    for start_time in start_times:
        meter.finish_frame(start_time)
    assert meter.get_fps() == 100


def test_capacity_includes_free_cores():
    clock = FakeClock()
    meter = CapacityMeter(2, clock=clock)
    start_time = meter.start_frame()
    clock.now += 0.02
    meter.finish_frame(start_time)
    assert meter.get_fps() == 100


@pytest.mark.parametrize(("burst_index", "expected_verdict"), [(0, True), (5, False)])
def test_drops_count_against_verdict_after_first_output(remover, burst_index, expected_verdict):
    queue = LatestFrameQueue()
    stream = remover.stream()
    for index in range(10):
        for _ in range(4 if index == burst_index else 1):
            queue.put_frame(index)
        queue.record_output(queue.take_frame(stream)[1])
    report = queue.build_report(stream, 47)
    assert report["frames_dropped"] == 3
    assert report["keeps_up"] is expected_verdict


def test_slow_camera_is_kept_up_with_and_meets_target(run_cli, tmp_path):
    source = make_test_source(fps=2, frame_count=3)
    stderr = run_cli("live", source, "--to", "null", "--target-fps", 3, "--report", tmp_path / "r.json").err
    report = json.loads((tmp_path / "r.json").read_text())
    assert report["keeps_up"] is True
    assert report["meets_target"] is True
    assert report["source_fps"] == pytest.approx(2, rel=0.25)
    assert "Kept up with the source" in stderr
    assert "meets the target of 3 FPS" in stderr
