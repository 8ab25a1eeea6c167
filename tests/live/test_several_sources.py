"""Several sources in one process: their sinks, scheduling, batching and isolation."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from sessions import make_test_source, receive_frames, start_service

from unshade.benchmarks.live import find_free_port, wait_for_frames, wait_until
from unshade.errors import BackendError, ConfigError
from unshade.runtime.backends import Backend
from unshade.runtime.live.batching import BatchingBackend
from unshade.runtime.live.scheduler import FairScheduler
from unshade.runtime.live.sink_addresses import expand_sink_address

from support.media import decode_frames


class FakeGpuBackend(Backend):
    """Returns each image as its own gain, and records the shape of each batch."""

    name = "fake"
    on_gpu = True

    def __init__(self, info):
        self.info = replace(info, batches=True)
        self.shapes = []

    def run(self, images, masks=None):
        self.shapes.append(images.shape)
        if np.isnan(images).any():
            raise BackendError("the GPU failed")
        return images.copy(), images[:, :1].copy()


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("rtsp", "rtsp:///unshade/front"),
        ("rtsp://:9000", "rtsp://:9000/unshade/front"),
        ("rtsp://me:a%2Fb@0.0.0.0:9000/clean/", "rtsp://me:a%2Fb@0.0.0.0:9000/clean/front"),
        ("rtsp://:9000/{name}", "rtsp://:9000/front"),
        ("day/out.mkv", "day/out-front.mkv"),
        ("{name}/%05d.mkv", "front/%05d.mkv"),
        ("web://:81", "web://:81"),
        ("fakesink sync=false", "fakesink sync=false"),
    ],
)
def test_shared_sink_address_gets_source_name(address, expected):
    assert expand_sink_address(address, "front", is_shared=True, is_segmented=False) == expected


@pytest.mark.parametrize("address", ["/dev/video10", "srt://:9000", "rtmp://127.0.0.1/a/b", "filesink location=a"])
def test_sink_with_one_destination_is_not_shared(address):
    with pytest.raises(ConfigError, match="cannot take several sources"):
        expand_sink_address(address, "front", is_shared=True, is_segmented=False)


def test_failing_source_leaves_others_recorded_and_reported(run_cli, tmp_path):
    sources = ["97", make_test_source(fps=10, frame_count=8), make_test_source(fps=5, frame_count=4, size=(96, 64))]
    stderr = run_cli("live", *sources, "--to", tmp_path / "out.mkv", "--report", tmp_path / "r.json", code=1).err
    report = json.loads((tmp_path / "r.json").read_text())
    assert [source["frames_in"] for source in report["sources"]] == [0, 8, 4]
    assert report["frames_in"] == report["frames_out"] + report["frames_dropped"] == 12
    assert report["size"] == "160x96"
    assert "no such camera" in report["sources"][0]["error"]
    assert stderr.splitlines()[-1].startswith("error: cam0: 97: no such camera")
    for source, width in zip(report["sources"][1:], (160, 96), strict=True):
        frames = decode_frames(tmp_path / f"out-{source['name']}.mkv")
        assert [frame.width for frame in frames] == [width] * source["frames_out"]


def test_each_source_has_its_own_path_on_one_port(remover):
    sources = {"a": make_test_source(fps=5), "b": make_test_source(fps=5, size=(96, 64)), "c": make_test_source(fps=5)}
    port = find_free_port()
    with start_service(remover, sources, f"rtsp://:{port}") as service:
        service.sessions[2].stop()
        wait_until(lambda: service.sessions[2].get_state() == "ended")
        widths = [receive_frames(f"rtsp://127.0.0.1:{port}/unshade/{name}", 1)[0].width for name in "ab"]
    assert widths == [160, 96]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--name", "a"], "once for each of the 2 sources"),
        (["--name", "a", "--name", "a"], "must differ"),
        (["--name", "a", "--name", "../b"], "letters, digits"),
        (["--to", "rtsp://:0/a", "--to", "rtsp://:0/a"], "address of two sinks"),
        (["--to", "rtsp://:0/a", "--to", "rtsp://me:secret@:0/b"], "different login"),
    ],
)
def test_conflicting_options_give_one_line_error(run_failing_cli, options, expected_message):
    assert expected_message in run_failing_cli("live", "videotestsrc", "videotestsrc", *options)


def test_scheduler_serves_waiter_before_thread_that_just_released():
    scheduler = FairScheduler(1)
    order = []

    def run_waiter():
        with scheduler:
            order.append("waiter")

    waiter = threading.Thread(target=run_waiter)
    with scheduler:
        waiter.start()
        wait_until(lambda: scheduler._waiters)
    with scheduler:
        order.append("holder")
    waiter.join()
    assert order == ["waiter", "holder"]


def test_concurrent_frames_share_one_batch_and_get_their_own_results(remover):
    backend = FakeGpuBackend(remover.backend.info)
    images = np.random.default_rng(0).random((4, 1, 3, 8, 8), np.float32)
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(BatchingBackend(backend, 4, gather_seconds=30).run, images))
    assert backend.shapes == [(4, 3, 8, 8)]
    np.testing.assert_array_equal([gain for gain, _ in results], images)


def test_batches_are_padded_and_never_mix_shapes(remover):
    backend = FakeGpuBackend(remover.backend.info)
    images = [np.full((1, 3, 8, 8 + index % 2), index, np.float32) for index in range(60)]
    batching_backend = BatchingBackend(backend, 3)
    with ThreadPoolExecutor(3) as executor:
        for image, (gain, _) in zip(images, executor.map(batching_backend.run, images), strict=True):
            np.testing.assert_array_equal(gain, image)
    assert set(backend.shapes) == {(3, 3, 8, 8), (3, 3, 8, 9)}
    with pytest.raises(BackendError):
        batching_backend.run(images[0] * np.nan)


def test_service_batches_sources_on_gpu(remover):
    gpu_remover = copy(remover)
    backend = FakeGpuBackend(remover.backend.info)
    gpu_remover.backend = backend
    with start_service(gpu_remover, dict.fromkeys("ab", make_test_source(fps=5)), "null") as service:
        for session in service.sessions:
            wait_for_frames(session)
    assert {shape[0] for shape in backend.shapes} == {2}
