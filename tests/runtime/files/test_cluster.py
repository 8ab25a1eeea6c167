"""`--cluster`: segments in this process, and a real Ray cluster of two nodes on loopback."""

import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from unshade.runtime.files.cluster import segments
from unshade.runtime.files.jobs import Job
from unshade.runtime.files.options import parse_options

from support.clips import join_files, make_flat_images, make_moving_images, write_clip
from support.conversions import compute_frame_errors, describe_tracks, list_hidden_files
from support.image_files import save_image
from support.media import make_video
from support.processes import LOOPBACK_ONLY
from support.ray_cluster import OPTIONS, build_environment

TESTS_DIRECTORY = Path(__file__).parents[2]
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child"]
"""A command prefix after which no node outlives the command."""


def convert_in_segments(remover, source, output, **file_options):
    options = parse_options(file_options)
    job = Job(source, output)
    planned = segments.plan_segments(job, options)
    journals = {segment: output.with_name(f"segment{index}") for index, segment in enumerate(planned)}
    assert len(journals) > 1
    for segment, path in reversed(journals.items()):
        segments.encode_segment(remover.stream(), job, options, segment, path)
    segments.join_segments(job, options, journals)


@pytest.mark.parametrize(
    ("name", "options"),
    [("in.mp4", {}), ("in.mkv", {"codec": "hevc", "start": 1, "duration": 9}), ("in.ts", {"codec": "ffv1"})],
)
def test_joined_segments_match_a_whole_run(tiny_remover, tmp_path, monkeypatch, name, options):
    monkeypatch.setattr(segments, "SEGMENT_FRAMES", 40)
    source = make_video(tmp_path / name, 130, size=(64, 48), rate=10, audio=["aac"], gop_size=12)
    tiny_remover.remove_file(source, tmp_path / "whole.mkv", **options)
    convert_in_segments(tiny_remover, source, tmp_path / "out.mkv", **options)
    assert describe_tracks(tmp_path / "out.mkv") == describe_tracks(tmp_path / "whole.mkv")
    assert max(compute_frame_errors(tmp_path / "out.mkv", tmp_path / "whole.mkv")) < 3


@pytest.mark.parametrize("irregularity", ["damage", "size"])
def test_irregular_video_is_not_joined(tiny_remover, tmp_path, monkeypatch, irregularity):
    monkeypatch.setattr(segments, "SEGMENT_FRAMES", 20)
    if irregularity == "size":
        parts = [write_clip(tmp_path / f"{size}.ts", make_flat_images(9, 30, (size, size))) for size in (32, 64)]
        source = join_files(tmp_path / "in.ts", *parts)
    else:
        source = write_clip(tmp_path / "in.mp4", make_moving_images(60), gop_size=10)
        data = bytearray(source.read_bytes())
        data[len(data) // 2 : len(data) // 2 + 1500] = bytes(1500)
        source.write_bytes(data)
    with pytest.raises(segments.IrregularVideoError):
        convert_in_segments(tiny_remover, source, tmp_path / "out.mp4")
    assert not (tmp_path / "out.mp4").exists()


def test_cluster_that_does_not_answer_gets_one_line(run_failing_cli, tmp_path):
    source = make_video(tmp_path / "in.mp4")
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed_port.getsockname())
        assert "no Ray cluster answers" in run_failing_cli("remove", source, tmp_path / "out.mp4", "--cluster", address)
    assert "not a pipe" in run_failing_cli("remove", source, "-", "--cluster", address)


@pytest.fixture(scope="module")
def cluster_directory(tmp_path_factory, tiny_remover):
    """The results of `support.ray_cluster`, beside those of a local run."""
    directory = tmp_path_factory.mktemp("cluster")
    for index in range(5):
        save_image(directory / "in" / f"{index}.png")
    make_video(directory / "in" / "short.mp4", 5, audio=["aac"])
    make_video(directory / "in" / "long.mp4", 1200, size=(64, 48), audio=["aac"], gop_size=50)
    (directory / "in" / "bad.png").write_text("words")
    tiny_remover.remove_file(directory / "in", directory / "local", **OPTIONS)
    with tempfile.TemporaryDirectory() as ray_directory:  # The paths of Ray's sockets must be short.
        environment = build_environment(Path(ray_directory)) | {"RAY_TMPDIR": ray_directory}
        command = [
            *LOOPBACK_ONLY,
            *OWN_PROCESSES,
            "--mount-proc",
            sys.executable,
            "-m",
            "support.ray_cluster",
            directory,
        ]
        result = subprocess.run(command, cwd=TESTS_DIRECTORY, env=environment, capture_output=True, timeout=900)
    assert result.returncode == 0, result.stderr.decode()
    return directory


@pytest.fixture(scope="module")
def observations(cluster_directory):
    return json.loads((cluster_directory / "observations.json").read_text())


@pytest.mark.parametrize("name", ["out/long.mp4", "out/short.mp4", "resumed/long.mp4"])
def test_cluster_output_has_the_frames_and_timestamps_of_a_local_run(cluster_directory, name):
    output = cluster_directory / name
    expected = cluster_directory / "local" / output.name
    assert describe_tracks(output) == describe_tracks(expected)
    assert max(compute_frame_errors(output, expected)) < 0.5


def test_lost_node_is_survived_with_one_report(cluster_directory, observations):
    stderr = observations["lost_node"]["stderr"]
    assert "a worker was lost" in stderr
    assert "bad.png: is not an image" in stderr
    assert observations["lost_node"]["exit_code"] == 1
    report = json.loads((cluster_directory / "report.json").read_text())
    assert (report["frames"], report["files"]) == (1210, {"written": 7, "failed": 1, "kept": 0})
    assert (cluster_directory / "out/4.png").read_bytes() == (cluster_directory / "local/4.png").read_bytes()
    assert list_hidden_files(cluster_directory) == []


def test_interrupted_video_resumes_by_segments(observations):
    report = observations["resumed"]["report"]
    assert report["resumed_frames"] >= 300
    assert report["resumed_frames"] + report["frames"] == 1200


def test_worker_loads_the_model_once_for_each_run(observations):
    hit_count, load_count = max(observations["resumed"]["cache_counts"])
    assert hit_count >= 1
    assert 1 <= load_count <= 2
