"""`unshade ros`, against a second node in another process."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from unshade.runtime.live.ros import FAST_DDS_PROFILE, PROFILE_VARIABLE, set_default_profile
from unshade.runtime.live.ros_inputs import AdaptiveSubscription

from support.processes import LOOPBACK_ONLY

TESTS_DIRECTORY = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def observations(tmp_path_factory):
    """What `support.ros_camera` observed in one run of the node, with the node's own report."""
    directory = tmp_path_factory.mktemp("ros")
    report_path = directory / "report.json"
    environment = os.environ | {"ROS_HOME": str(directory), "XDG_CACHE_HOME": str(directory)}
    command = [*LOOPBACK_ONLY, sys.executable, "-m", "support.ros_camera", report_path]
    result = subprocess.run(command, cwd=TESTS_DIRECTORY, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) | {"report": json.loads(report_path.read_text())}


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "mono8", "yuv422_yuy2", "yuv422"])
def test_output_is_input_message_with_processed_pixels(observations, encoding):
    assert observations["mismatched_fields"][encoding] == []


def test_camera_info_is_republished(observations):
    assert observations["camera_info"] == {"width": 640, "distortion_model": "plumb_bob"}


def test_invalid_parameters_are_rejected(observations):
    assert observations["rejections"]["strength=9.0"] == "strength is a number from 0 to 2"
    assert observations["rejections"]["input_qos=quick"] == "input_qos is auto or reliable or best_effort"
    assert "read-only" in observations["rejections"]["model=large"]


def test_unknown_parameter_logs_warning(observations):
    assert "strenght: no such parameter" in observations["stderr"]
    assert "use_sim_time" not in observations["stderr"]


def test_matte_and_jpeg_are_published_for_subscribers(observations):
    outputs = observations["outputs"]
    assert outputs["has_input_headers"]
    assert outputs["matte_layout"] == ["mono8", 192, 320]
    assert outputs["matte_error"] < 0.02
    assert outputs["jpeg_format"] == "bgr8; jpeg compressed bgr8"
    assert outputs["jpeg_psnr"] > 33


def test_compressed_input_is_found_and_gives_both_outputs(observations):
    output = observations["compressed_input"]
    assert (output["format"], output["raw_encoding"]) == ("rgb8; png compressed bgr8", "bgr8")
    assert min(output["psnr"], output["raw_psnr"]) > 50


def test_diagnostics_warn_of_drops_and_of_stopped_camera(observations):
    assert observations["overload"] == {"level": 1, "is_ordered": True}
    assert observations["report"]["in_flight"]["frames"] > 0
    assert observations["stopped_level"] == 1


def test_strength_changes_while_running(observations):
    assert observations["rejections"]["strength=0.0"] is None
    assert observations["mismatched_fields"]["strength_zero"] == []


def test_diagnostics_have_statistics(observations):
    expected_keys = {"fps", "latency_p99_ms", "frames_dropped", "recent_latency_p99_ms", "in_flight_added_latency_ms"}
    assert expected_keys <= set(observations["diagnostic_keys"])


def test_subscription_follows_best_effort_publisher(observations):
    assert observations["mismatched_fields"]["best_effort"] == []


def test_frame_timeout_logs_warning(observations):
    assert "has a publisher, but no frames arrive" in observations["stderr"]


def test_sigint_exits_cleanly_and_writes_report(observations):
    report = observations["report"]
    assert observations["exit_code"] == 0
    assert report["frames_in"] == report["frames_out"] + report["frames_dropped"]
    assert report["frames_out"] >= 6


def test_mistyped_option_is_not_passed_to_ros(run_failing_cli):
    assert "--strenght: no such option" in run_failing_cli("ros", "--strenght", 1)


@pytest.mark.parametrize(
    ("parameter", "expected_message"),
    [
        ("model: /no/such/model.onnx", "/no/such/model.onnx: no such model"),
        ("mode: fast", "the ROS parameter mode is scaled or tiled"),
    ],
)
def test_invalid_parameter_file_is_one_line_error(tmp_path, parameter, expected_message):
    path = tmp_path / "parameters.yaml"
    path.write_text(f"unshade:\n  ros__parameters:\n    {parameter}\n")
    command = [*LOOPBACK_ONLY, sys.executable, "-m", "unshade", "ros", "--ros-args", "--params-file", path]
    environment = os.environ | {"ROS_HOME": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert expected_message in line


def test_gaps_in_sequence_numbers_are_counted_for_each_publisher():
    node = Mock()
    subscription = AdaptiveSubscription(node, Mock(), depth=2)
    for publisher_id, numbers in ((1, [7, 8, 11]), (2, [40, 42])):
        node.get_publishers_info_by_topic.return_value = [Mock(endpoint_gid=publisher_id)]
        subscription.update_subscription(object, "image_raw")
        callback = node.create_subscription.call_args.args[2]
        for number in numbers:
            callback(None, {"publication_sequence_number": number})
    assert subscription.lost_count == 3


@pytest.mark.parametrize(
    ("environment", "expected_additions"),
    [
        ({}, {PROFILE_VARIABLE: str(FAST_DDS_PROFILE)}),
        ({"ROS_DISTRO": "humble"}, {"FASTRTPS_DEFAULT_PROFILES_FILE": str(FAST_DDS_PROFILE)}),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": "own.xml"}, {}),
        ({"FASTDDS_BUILTIN_TRANSPORTS": "LARGE_DATA"}, {}),
    ],
)
def test_default_profile_never_replaces_users_configuration(monkeypatch, environment, expected_additions):
    monkeypatch.setattr(os, "environ", dict(environment))
    set_default_profile()
    assert os.environ == environment | expected_additions
