"""Tests the launch files, standalone and included from a parent launch file."""

from xml.etree import ElementTree

import pytest
from action_msgs.srv import CancelGoal
from robot import ROOT, Robot

LAUNCH = ROOT / "launch"
INPUT_TOPICS = {
    "groundcap": "/cloud",
    "depth_camera": "/camera/camera/depth/color/points",
    "isaac_ros": "/centerpose/detections",
    "nav2": "/cloud",
    "nav2_action": "/cloud",
    "octomap": "/octomap_point_cloud_centers",
    "rtabmap": "/rtabmap/cloud_map",
    "ultralytics": "/yolo_3d_result",
    "whisper": "/whisper/transcription",
    "zed": "/zed/zed_node/mapping/fused_cloud",
}


def write_launch_file(path, *elements):
    path.write_text(f"<launch>{''.join(elements)}</launch>")
    return path


def format_include(path):
    return f'<include file="{path}"/>'


def wait_for_subscribers(robot, *topics):
    robot.wait_until(lambda: all(map(robot.node.count_subscribers, topics)), f"subscribers of {topics}")


@pytest.mark.parametrize("path", sorted(LAUNCH.glob("*.launch.xml")), ids=lambda path: path.name)
def test_each_launch_file_connects_its_topics(robot, path):
    robot.launch_node(path)
    wait_for_subscribers(robot, INPUT_TOPICS[path.name.split(".")[0]], "/speech", "/tf", "/tf_static")
    assert "unknown" not in robot.read_log()


@pytest.mark.parametrize("is_nav2_first", [True, False])
def test_an_include_beside_nav2_shares_no_parameter_file(robot, tmp_path, is_nav2_first):
    nav2_parameters = tmp_path / "nav2_params.yaml"
    nav2_parameters.write_text("local_costmap: {local_costmap: {ros__parameters: {robot_radius: 0.9}}}")
    nav2_elements = [
        f'<arg name="params_file" default="{nav2_parameters}"/>',
        '<log message="got $(var params_file)"/>',
    ]
    includes = [write_launch_file(tmp_path / "bringup.launch.xml", *nav2_elements), LAUNCH / "depth_camera.launch.xml"]
    includes = map(format_include, includes if is_nav2_first else reversed(includes))
    robot.launch_node(write_launch_file(tmp_path / "parent.launch.xml", *includes))
    assert f"got {nav2_parameters}" in robot.read_log()
    assert {"cloud_mode": "accumulate", "robot_radius": 0.25}.items() <= robot.get_parameters().items()


def test_a_pushed_namespace_applies_to_nav2_topics_and_cancel_service(tmp_path):
    requests, service = [], "navigate_to_pose/_action/cancel_goal"
    with Robot("/robot1") as robot:
        robot.node.create_service(CancelGoal, service, lambda request, response: requests.append(request) or response)
        elements = ['<push_ros_namespace namespace="robot1"/>', format_include(LAUNCH / "nav2.launch.xml")]
        robot.launch_node(write_launch_file(tmp_path / "parent.launch.xml", *elements))
        topics = ("tf", "tf_static", "cloud", "global_costmap/costmap")
        wait_for_subscribers(robot, *(f"/robot1/{topic}" for topic in topics))
        robot.wait_until(lambda: robot.node.count_publishers("/robot1/goal_pose"), "the goal's topic")
        robot.wait_for_diagnostics()
        robot.send_commands("stop")
        assert robot.wait_until(lambda: requests, "the request") == [CancelGoal.Request()]


def test_parent_launch_parameters_apply(robot, tmp_path):
    values = {"use_sim_time": "true", "robot_radius": "0.4", "bond_heartbeat_period": "0.1"}
    elements = [f'<set_parameter name="{name}" value="{value}"/>' for name, value in values.items()]
    elements.append(format_include(LAUNCH / "nav2.launch.xml"))
    robot.launch_node(write_launch_file(tmp_path / "parent.launch.xml", *elements))
    assert {"use_sim_time": True, "robot_radius": 0.4}.items() <= robot.get_parameters().items()


def test_only_the_given_arguments_override_the_parameter_file(robot, tmp_path):
    path = tmp_path / "robot.yaml"
    path.write_text("/**/groundcap: {ros__parameters: {use_sim_time: true, cloud_mode: accumulate, target_frame: a}}")
    robot.launch_node(LAUNCH / "groundcap.launch.xml", f"params_file:={path}", "target_frame:=odom")
    expected = {"use_sim_time": True, "cloud_mode": "accumulate", "target_frame": "odom"}
    assert expected.items() <= robot.get_parameters().items()


def test_rviz_is_resolved_before_the_node_starts():
    """A missing package terminates `ros2 launch` immediately, which orphans every process that it has started."""
    nodes = ElementTree.parse(LAUNCH / "groundcap.launch.xml").iter("node")
    assert [node.get("pkg") for node in nodes] == ["rviz2", "groundcap"]
