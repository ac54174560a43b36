"""Fixtures of the live tests. scripts/test runs them, in a network namespace, with rooms in GROUNDCAP_ROOMS."""

import os
from pathlib import Path

import pytest
import rclpy
from groundcap_msgs.action import Ground as GroundAction
from groundcap_msgs.srv import Ground
from rclpy.action import ActionClient
from robot import LATCHED, Robot
from rooms import Room
from sensor_msgs.msg import PointCloud2


@pytest.fixture(scope="session", autouse=True)
def ros_context():
    rclpy.init()
    yield
    rclpy.shutdown()


@pytest.fixture(scope="session")
def room():
    return Room.read_room_with_most_unique_objects(Path(os.environ["GROUNDCAP_ROOMS"]))


@pytest.fixture
def robot():
    """Provides a Robot whose node has not been started."""
    with Robot() as robot:
        yield robot


@pytest.fixture
def mapped_robot(robot, room):
    """Provides a Robot whose node started after the room's cloud was latched, and has built its map."""
    robot.cloud_publisher = robot.node.create_publisher(PointCloud2, "/cloud", LATCHED)
    robot.cloud_publisher.publish(room.build_cloud())
    robot.start_node()
    robot.wait_for_map()
    return robot


@pytest.fixture
def target_class(mapped_robot, room):
    """Returns the class of the unique, reachable object that the current weights ground with the highest score."""
    scores = {}
    for name in room.list_unique_classes():
        answer = mapped_robot.call_service("/groundcap/ground", Ground, command=f"go to the {name}").answer
        if answer.status == "found" and answer.has_goal:
            scores[name] = answer.candidates[0].score
    assert scores, mapped_robot.read_log()
    return max(scores, key=scores.get)


@pytest.fixture
def order(target_class):
    """Returns a motion command that refers to `target_class`."""
    return f"go to the {target_class}"


@pytest.fixture
def action_client(mapped_robot):
    client = ActionClient(mapped_robot.node, GroundAction, "/groundcap/ground_action")
    mapped_robot.wait_until(client.server_is_ready, "the action")
    yield client
    client.destroy()
