"""Tests the NavigateToPose client, the costmap, clicked points and GetObjectPoints, under a namespace."""

import math
import subprocess
import sys

import numpy as np
import pytest
from groundcap_msgs.srv import GetObjectPoints
from nav2_msgs.action import NavigateToPose
from nav_msgs.msg import OccupancyGrid
from navigator import FakeNavigator, build_costmap, click_reachable_object, publish_robot_position
from rclpy.action import ActionClient
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from robot import LATCHED, ROOT, Robot
from sensor_msgs.msg import PointCloud2

# The start position is outside the room, so that it lies in no object's box.
START = (-1.0, -1.0)


@pytest.fixture
def robot(room, request):
    """rclpy keeps an action server alive until its goals are garbage-collected, so each test has its own namespace."""
    with Robot(request.node.name) as robot:
        robot.node.create_publisher(PointCloud2, "cloud", LATCHED).publish(room.build_cloud())
        robot.launch_node(ROOT / "launch/nav2_action.launch.xml", f"namespace:={request.node.name}")
        publish_robot_position(robot, *START)
        yield robot


def wait_for_navigator(robot):
    robot.wait_until(lambda: robot.wait_for_diagnostics()["navigator_ready"] == "true", "the navigator")


def get_position(goal):
    position = goal.request.pose.pose.position
    return position.x, position.y


def start_navigation(navigator, order="go there"):
    (answer,) = navigator.robot.send_commands(order)
    goal = navigator.wait_for_goal()
    assert answer.should_move and get_position(goal) == (answer.goal.position.x, answer.goal.position.y)
    assert goal.request.pose.header.frame_id == "map"
    return goal


def send_external_goal(navigator):
    client = ActionClient(navigator.robot.node, NavigateToPose, "navigate_to_pose")
    navigator.robot.wait_until(client.server_is_ready, "the action")
    client.send_goal_async(NavigateToPose.Goal())
    return navigator.wait_for_goal()


def test_navigation_is_retried_continued_and_stopped(robot, room):
    navigator, target = FakeNavigator(robot), click_reachable_object(robot)
    wait_for_navigator(robot)

    points = robot.call_service("groundcap/get_object_points", GetObjectPoints, id=target.id).points
    positions = np.frombuffer(points.data, "<f4").reshape(points.width, -1)[:, :3]
    offsets = positions - [target.center.x, target.center.y, target.center.z]
    assert 20 < points.width < len(room.positions) / 2
    assert np.linalg.norm(offsets, axis=1).max() < math.hypot(target.size.x, target.size.y, target.size.z) / 2 + 0.1
    latched = robot.record_topic("groundcap/target_points", PointCloud2, LATCHED)
    robot.wait_until(lambda: latched and latched[-1] == points, "the target's points")
    assert not robot.call_service("groundcap/get_object_points", GetObjectPoints, id=2**30).success

    costmap_publisher = robot.connect_publisher("global_costmap/costmap", OccupancyGrid, LATCHED)
    costmap_publisher.publish(build_costmap(100))
    robot.spin_for(0.5)
    assert "I know no path" in robot.send_commands("go there")[0].reply
    costmap_publisher.publish(build_costmap(0))
    robot.spin_for(0.5)

    first_goal = start_navigation(navigator, "go there and then come back")
    navigator.finish_goal(first_goal, "abort")
    second_goal = navigator.wait_for_goal()
    assert math.dist(get_position(first_goal), get_position(second_goal)) >= 0.6
    navigator.finish_goal(second_goal, "succeed")
    robot.wait_for_reply(f"I am at the {target.label}.")
    return_goal = navigator.wait_for_goal()
    assert get_position(return_goal) == START

    foreign_goal = send_external_goal(navigator)
    robot.send_commands("stop")
    robot.wait_until(lambda: return_goal.is_cancel_requested, "the cancel")
    navigator.finish_goal(return_goal, "canceled")
    robot.spin_for(0.5)
    assert not foreign_goal.is_cancel_requested and navigator.goals == []
    assert robot.received["reply"][-1].data == "Stopping."

    last_goal = start_navigation(navigator, "go back")
    assert robot.stop_node() == 0
    robot.wait_until(lambda: last_goal.is_cancel_requested, "the cancel at shutdown")


def test_a_goal_whose_acceptance_never_arrives_is_cancelled_repeatedly(robot):
    """The first cancel request can overtake the goal, which the server then drives to."""
    goal_requests, cancel_requests, services = [], [], NavigateToPose.Impl

    async def withhold_response(request, _):
        goal_requests.append(request)
        await Future()

    def record_cancel(request, response):
        cancel_requests.append(request)
        return response

    for service_type, name, callback in (
        (services.SendGoalService, "send_goal", withhold_response),
        (services.CancelGoalService, "cancel_goal", record_cancel),
        (services.GetResultService, "get_result", lambda _, response: response),
    ):
        group = ReentrantCallbackGroup()
        robot.node.create_service(service_type, f"navigate_to_pose/_action/{name}", callback, callback_group=group)
    click_reachable_object(robot)
    wait_for_navigator(robot)
    assert robot.send_commands("go there")[0].should_move
    robot.wait_until(lambda: goal_requests, "the goal")
    robot.send_commands("stop")
    robot.wait_until(lambda: len(cancel_requests) >= 3, "repeated cancel requests")
    assert all(request.goal_info.goal_id == goal_requests[0].goal_id for request in cancel_requests)


def test_each_failure_has_its_reply_and_sends_no_further_goal(robot):
    click_reachable_object(robot)
    order = "go there and then come back"
    (answer,) = robot.send_commands(order)
    assert not answer.should_move and "my navigator is not running" in answer.reply

    with subprocess.Popen([sys.executable, ROOT / "tests/ros/navigator.py", robot.node.get_namespace()]):
        wait_for_navigator(robot)
        assert robot.send_commands(order)[0].should_move
        robot.wait_for_reply("as I lost contact with my navigator.")

    navigator = FakeNavigator(robot)
    wait_for_navigator(robot)
    goal = start_navigation(navigator, order)
    send_external_goal(navigator)
    navigator.finish_goal(goal, "abort")
    robot.wait_for_reply("as someone else gave me another goal.")

    navigator.accepts_goals = False
    robot.send_commands(order)
    robot.wait_for_reply("as my navigator refused the goal.")
    robot.spin_for(0.5)
    assert len(robot.received["goal_pose"]) == 3 and navigator.goals == []
