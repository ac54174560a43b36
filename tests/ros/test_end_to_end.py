"""End-to-end test: from a launch file, a room and a spoken command to the expected box, description, markers and goal.

scripts/test cuda runs it again with the CUDA build, and GROUNDCAP_TEST_DEVICE=cuda.
"""

import math

import numpy as np
import pytest
from geometry_msgs.msg import PoseStamped
from markers import check_markers, to_xyz
from robot import IS_CUDA_BUILD, LATCHED, RELIABLE, ROOT
from rooms import SHARED_DATA, Room
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from visualization_msgs.msg import Marker

REAL_ROOM = SHARED_DATA / "more-scans/stretch_living_room.ply"
ROBOT_RADIUS = 0.25
# The largest gap between the robot's edge and the object that docs/maps.md allows.
MAX_GAP = 1.5


def compute_hull(center, size, yaw):
    """Returns the minimum and maximum corners of an upright box's axis-aligned hull."""
    cos, sin = abs(math.cos(yaw)), abs(math.sin(yaw))
    half_size = np.array([cos * size[0] + sin * size[1], sin * size[0] + cos * size[1], size[2]]) / 2
    return np.subtract(center, half_size), np.add(center, half_size)


def compute_iou(first, second):
    intersection = np.prod((np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])).clip(0))
    return intersection / (np.prod(first[1] - first[0]) + np.prod(second[1] - second[0]) - intersection)


def send_commands_until_accepted(robot, room):
    """Sends a motion command for each unique object, largest first. Returns the first accepted object and answer."""
    speech = robot.connect_publisher("speech", String)
    for target in room.list_unique_objects():
        (answer,) = robot.send_commands(f"Robot, go to the {target['class']}.", publisher=speech)
        if answer.should_move:
            return target, answer
    pytest.fail(f"no motion command produced a goal:\n{robot.read_log()}")


def test_a_spoken_command_gives_the_expected_box_description_markers_and_goal(robot, room):
    room = Room.read_ply(REAL_ROOM) if REAL_ROOM.exists() else room
    goals = robot.record_topic("/goal_pose", PoseStamped, RELIABLE)
    robot.node.create_publisher(PointCloud2, "/rtabmap/cloud_map", LATCHED).publish(room.build_cloud())
    robot.launch_node(ROOT / "launch/nav2.launch.xml", "cloud:=/rtabmap/cloud_map")
    robot.wait_for_map()
    target, answer = send_commands_until_accepted(robot, room)
    device = robot.wait_for_diagnostics()["device"]
    best = answer.candidates[0]
    target_hull = compute_hull(target["center"], target["size"], target.get("yaw", 0))
    found_hull = compute_hull(to_xyz(best.center), to_xyz(best.size), best.yaw)
    iou = compute_iou(found_hull, target_hull)
    print(f"{room.path.name} on {device}: {answer.command!r} gave {best.description!r}, IoU {iou:.2f}")

    assert device.startswith("cpu") == (not IS_CUDA_BUILD)
    assert (answer.status, answer.intent) == ("found", "go") and iou > 0.25
    assert best.label in best.description
    assert robot.received["reply"][-1].data == answer.reply

    markers = robot.received["markers"][-1].markers
    check_markers(markers)
    target_markers = {marker.type: marker for marker in markers if marker.ns == "target"}
    assert (target_markers[Marker.CUBE].pose.position, target_markers[Marker.CUBE].scale) == (best.center, best.size)
    caption = target_markers[Marker.TEXT_VIEW_FACING].text.removesuffix("...")
    assert "".join(best.description.split()).startswith("".join(caption.split()))
    assert [marker.pose for marker in markers if marker.ns == "goal"] == [goal.pose for goal in goals]

    (goal,) = goals
    position, rotation = np.array(to_xyz(goal.pose.position)), goal.pose.orientation
    assert (goal.header.frame_id, goal.pose.position) == ("map", answer.goal.position)
    assert math.dist(position[:2], position.clip(*found_hull)[:2]) <= ROBOT_RADIUS + MAX_GAP
    direction, yaw = np.subtract(to_xyz(best.center), position), 2 * math.atan2(rotation.z, rotation.w)
    assert math.cos(math.atan2(direction[1], direction[0]) - yaw) > 0.5
    offsets = room.positions - position
    heights_nearby = offsets[np.hypot(offsets[:, 0], offsets[:, 1]) < 0.8 * ROBOT_RADIUS, 2]
    assert (abs(heights_nearby) < 0.1).any(), "no floor under the goal"
    assert not ((heights_nearby > 0.2) & (heights_nearby < 1.0)).any(), "an obstacle at the goal"
