"""The node's parameters and diagnostics, which need no ROS."""

import array
import inspect
import math
from dataclasses import replace

import pytest

from unshade.cli.ros import ros
from unshade.errors import ConfigError
from unshade.runtime.live.ros_health import InputState, check_health
from unshade.runtime.live.ros_settings import PARAMETER_SPECS, NodeSettings, update_settings

RUNNING = InputState(topic="/camera", has_publisher=True, has_received=True, silent_seconds=0.03)


def test_every_option_is_parameter():
    assert set(inspect.signature(ros).parameters) - set(PARAMETER_SPECS) == {"context"}


def test_yaml_forms_are_converted():
    values = {"strength": 2, "region": [0, 1, 2, 3], "exclude": array.array("q", [4, 5, 6, 7]), "use_sim_time": True}
    assert update_settings(NodeSettings(), values) == NodeSettings(strength=2.0, region="0,1,2,3", exclude="4,5,6,7")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("strength", math.nan),
        ("strength", True),
        ("strength", "1"),
        ("strength", None),
        ("threads", -1),
        ("threads", 1.5),
        ("model", 3),
        ("target_fps", math.inf),
        ("jpeg_quality", 0),
        ("image_transport", "theora"),
    ],
)
def test_invalid_value_is_rejected(name, value):
    with pytest.raises(ConfigError, match=f"^{name} is "):
        update_settings(NodeSettings(), {name: value})


@pytest.mark.parametrize(
    ("changes", "dropped_count", "expected_level", "expected_message"),
    [
        ({}, 3, "OK", "30.0 FPS"),
        ({}, 122, "WARN", "dropped 122 of 422 frames in the last 10 s"),
        ({"recent_lost_count": 50}, 1, "WARN", "dropped 51 of 351 frames in the last 10 s; the middleware lost 50"),
        ({"silent_seconds": 5}, 122, "WARN", "the camera stopped: no frame on /camera for 5 s"),
        ({"silent_seconds": 5, "has_received": False}, 0, "WARN", "check its QoS"),
        ({"has_publisher": False}, 0, "WARN", "the publisher of /camera is gone"),
        ({"has_publisher": False, "has_received": False}, 0, "WARN", "nothing publishes /camera"),
        ({"image_error": "cannot read"}, 122, "ERROR", "cannot read"),
    ],
)
def test_health_names_most_serious_problem(changes, dropped_count, expected_level, expected_message):
    recent = {"seconds": 10.0, "fps": 30.0, "frames_out": 300, "frames_dropped": dropped_count}
    level, message = check_health(replace(RUNNING, **changes), recent, 3.0)
    assert level == expected_level
    assert expected_message in message
