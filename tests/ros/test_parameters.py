"""Tests parameter overrides, the parameter services, and the manual's parameter table."""

import pytest
import yaml
from manual import read_manual_table
from rcl_interfaces.msg import Parameter, ParameterEvent, ParameterType, ParameterValue
from rcl_interfaces.srv import (
    DescribeParameters,
    GetParameters,
    GetParameterTypes,
    ListParameters,
    SetParameters,
)
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import QoSProfile
from robot import LATCHED, ROOT, Robot

WILDCARD_FILE = """
/**: {ros__parameters: {use_sim_time: true, mode: another_nodes, costmap: {resolution: 0.05}}}
/**/groundcap: {ros__parameters: {robot_radius: 0.45}}
/fleet/**: {ros__parameters: {robot_height: 0.6}}
/*/one/*: {ros__parameters: {target_frame: odom}}
/*/groundcap: {ros__parameters: {max_range: 1.0}}
/fleet/two/groundcap: {ros__parameters: {max_range: 2.0}}
"""


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-p", "robot_raduis:=0.3"], "robot_raduis"),
        (["-p", "groundcap:radius:=0.3"], "radius"),
        (["-p", "robot_radius:=wide"], "robot_radius"),
        (["-p", "robot_radius:=-1"], "robot_radius"),
        (["-p", "use_sim_time:=1.5"], "use_sim_time"),
        (["-p", "cloud_mode:=merge"], "cloud_mode"),
        (["-p", "device:=abacus"], "abacus"),
        (["-p", "precision:=f8"], "f8"),
        (["-p", "model:=/no/such/model"], "/no/such/model"),
        (["-p", "cloud_topics:=[not a name]"], "not a name"),
        (["--params-file", "/no/such/file.yaml"], "/no/such/file.yaml"),
    ],
)
def test_invalid_parameter_terminates_the_node_with_an_error(robot, arguments, cause):
    assert robot.spawn_node(*arguments).wait(60) == 1
    assert cause in robot.read_log().split("error: ", 1)[1] and "panicked" not in robot.read_log()


def test_wildcards_match_as_in_rclcpp_and_other_nodes_keys_are_ignored(tmp_path):
    (tmp_path / "wildcard.yaml").write_text(WILDCARD_FILE)
    with Robot("/fleet/one") as robot:
        robot.start_node("-r", "__ns:=/fleet/one", "--params-file", str(tmp_path / "wildcard.yaml"))
        expected = dict(use_sim_time=True, robot_radius=0.45, robot_height=0.6, target_frame="odom", max_range=6.0)
        assert expected.items() <= robot.get_parameters().items()
        assert "mode, costmap.resolution" in robot.read_log()


def test_parameters_have_descriptors_and_changes_publish_events(robot):
    robot.start_node("-p", "robot_radius:=1")
    values = robot.get_parameters()
    names = list(values)

    descriptors = robot.call_service("groundcap/describe_parameters", DescribeParameters, names=names).descriptors
    assert [descriptor.name for descriptor in descriptors if descriptor.description] == names
    assert [descriptors[names.index(name)].read_only for name in ("model", "robot_radius")] == [True, False]
    types = robot.call_service("groundcap/get_parameter_types", GetParameterTypes, names=names).types
    assert list(types) == [descriptor.type for descriptor in descriptors]
    (radius_range,) = descriptors[names.index("robot_radius")].floating_point_range
    assert 0 < radius_range.from_value < 1 < radius_range.to_value
    assert robot.call_service("groundcap/list_parameters", ListParameters, prefixes=["model"]).result.names == ["model"]
    assert robot.call_service("groundcap/get_parameters", GetParameters, names=["model", "unknown"]).values == []

    events = robot.record_topic(
        "/parameter_events", ParameterEvent, QoSProfile(depth=10, durability=LATCHED.durability)
    )
    (event,) = robot.wait_until(lambda: events, "the parameter event")
    assert event.node == "/groundcap"
    assert {item.name: parameter_value_to_python(item.value) for item in event.new_parameters} == values

    value = ParameterValue(type=ParameterType.PARAMETER_DOUBLE, double_value=0.5)
    changes = [Parameter(name=name, value=value) for name in ("robot_radius", "unknown", "model", "wake_words")]
    results = robot.call_service("groundcap/set_parameters", SetParameters, parameters=changes).results
    assert [result.successful for result in results] == [True, False, False, False]
    assert "not declared" in results[1].reason and "read-only" in results[2].reason
    assert "between" in robot.set_parameters(robot_height=2.0, robot_radius=9.0).reason
    assert robot.set_parameters(wake_words=["jeeves"], require_wake_word=False).successful
    changed = {"robot_radius": 0.5, "wake_words": ["jeeves"], "require_wake_word": False}
    assert robot.get_parameters() == values | changed
    robot.wait_until(lambda: len(events) == 3, "an event for each change")
    items = [item for event in events for item in event.changed_parameters]
    assert {item.name: parameter_value_to_python(item.value) for item in items} == changed


def test_the_manual_and_the_example_file_have_the_defaults(robot):
    robot.start_node()
    defaults = robot.get_parameters()
    assert {name: yaml.safe_load(value) for name, value in read_manual_table("Parameters").items()} == defaults
    example = yaml.safe_load((ROOT / "launch/groundcap.yaml").read_text())["/**/groundcap"]["ros__parameters"]
    assert example.items() <= defaults.items()
