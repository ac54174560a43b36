"""Tests signal handling, logging, and the node's interfaces."""

import re
import signal

import pytest
from manual import read_manual_table
from rcl_interfaces.msg import Log
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_a_signal_terminates_a_busy_node_with_status_0(mapped_robot, room, signal_number):
    mapped_robot.cloud_publisher.publish(room.build_cloud(stamp_seconds=2, selection=slice(1, None)))
    for _ in range(30):
        mapped_robot.command_publisher.publish(String(data="go to the chair"))
    mapped_robot.wait_until(lambda: mapped_robot.received["answer"], "the first answer")
    assert mapped_robot.stop_node(signal_number) == 0


def test_the_log_is_published_on_rosout(robot):
    robot.start_node()
    robot.send_commands("go to the xylophone")
    logs = robot.record_topic("/rosout", Log, QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL))
    (log,) = robot.wait_until(lambda: [log for log in logs if "go to the xylophone" in log.msg], "the log message")
    assert (log.name, log.level) == ("groundcap", 20)


def test_the_manual_lists_every_topic_and_service(robot):
    robot.start_node()
    robot.wait_for_diagnostics()
    node = robot.node
    queries = (node.get_subscriber_names_and_types_by_node, node.get_publisher_names_and_types_by_node)
    queries += (node.get_service_names_and_types_by_node,)
    actual = {name: types[0] for query in queries for name, types in query("groundcap", "/")}
    actual = {name: type_name for name, type_name in actual.items() if not re.search("parameter|_action/|rosout", name)}
    listed = read_manual_table("Topics") | read_manual_table("Services")
    assert {re.sub("^~", "/groundcap", re.sub(r"^(?=\w)", "/", name)): listed[name] for name in listed} == actual
