"""Tests that misconfigured peers do not terminate the node."""

import rclpy
from action_msgs.srv import CancelGoal
from groundcap_msgs import action
from groundcap_msgs.srv import Describe, Ground
from rcl_interfaces import srv
from robot import BEST_EFFORT, LATCHED, RELIABLE
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Empty, String
from std_srvs.srv import Trigger

SERVICES = {
    "list_parameters": srv.ListParameters,
    "describe_parameters": srv.DescribeParameters,
    "get_parameters": srv.GetParameters,
    "get_parameter_types": srv.GetParameterTypes,
    "set_parameters": srv.SetParameters,
    "set_parameters_atomically": srv.SetParametersAtomically,
    "ground": Ground,
    "describe": Describe,
    "clear": Trigger,
    "ground_action/_action/send_goal": action.Ground.Impl.SendGoalService,
    "ground_action/_action/get_result": action.Ground.Impl.GetResultService,
    "ground_action/_action/cancel_goal": CancelGoal,
}


def test_clients_that_disconnect_before_the_response_do_not_crash_the_node(robot):
    robot.start_node()
    for name in ["list_parameters"] * 30 + list(SERVICES) * 3:
        client = robot.node.create_client(SERVICES[name], f"groundcap/{name}")
        robot.wait_until(client.service_is_ready, name)
        client.call_async(SERVICES[name].Request())
        robot.node.destroy_client(client)
    assert robot.get_parameters()["target_frame"] == "map"
    robot.send_commands("stop")
    robot.wait_until(lambda: robot.received["cancel"], "the cancel")


def test_a_topic_with_two_types_does_not_crash_the_node(robot):
    """The node lists the topics while it has no cloud. One participant cannot give a topic two types."""
    context = rclpy.Context()
    rclpy.init(context=context)
    other_node = rclpy.create_node("other", context=context)
    try:
        robot.node.create_publisher(String, "/voice", RELIABLE)
        other_node.create_publisher(Empty, "/voice", RELIABLE)
        other_node.create_publisher(PointCloud2, "/lidar", LATCHED)
        robot.start_node()
        robot.wait_for_log("/lidar")
        assert robot.send_commands("go to the chair")[0].status == "no_scene"
    finally:
        other_node.destroy_node()
        context.shutdown()


def test_a_best_effort_command_publisher_is_reported(robot):
    robot.node.create_publisher(String, "/command", BEST_EFFORT)
    robot.start_node()
    robot.wait_for_log("best-effort")
