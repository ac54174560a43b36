"""Soak test with concurrent large clouds, commands, detections, navigation, and lifecycle and parameter changes.

It runs for GROUNDCAP_SOAK_SECONDS, in cycles of GROUNDCAP_SOAK_PERIOD seconds. A cycle has one cloud and ten commands.
"""

import itertools
import os
import re
import time
from pathlib import Path

import numpy as np
from nav_msgs.msg import OccupancyGrid
from navigator import FakeNavigator, build_costmap
from rclpy.serialization import serialize_message
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesis, ObjectHypothesisWithPose

DURATION_SECONDS = int(os.environ.get("GROUNDCAP_SOAK_SECONDS", 20))
PERIOD_SECONDS = int(os.environ.get("GROUNDCAP_SOAK_PERIOD", 1))
CYCLE_COUNT = DURATION_SECONDS // PERIOD_SECONDS
POINT_COUNT = 2_000_000
COMMANDS_PER_CYCLE = 10
MALFORMED_INTERVAL = 20
DEACTIVATION_INTERVAL = 4
# A few clouds may be in flight, and the allocator retains their memory. A leak of one per cycle exceeds this.
MAX_GROWTH_MB = 250
# The timeout allows for CPU contention, which can delay a map update by 16 seconds.
MAX_STALL_SECONDS = 30 + 2 * PERIOD_SECONDS


def read_resident_mb(process):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def build_detections(room, offset):
    """Returns another detector's boxes for the room's objects, moved by `offset` metres."""
    message = Detection3DArray()
    message.header.frame_id = "map"
    for item in room.labels["objects"]:
        hypothesis = ObjectHypothesis(class_id=item["class"], score=0.9)
        detection = Detection3D(results=[ObjectHypothesisWithPose(hypothesis=hypothesis)])
        center, size = detection.bbox.center, detection.bbox.size
        center.position.x, center.position.y, center.position.z = np.add(item["center"], offset).tolist()
        center.orientation.z, center.orientation.w = np.sin(item["yaw"] / 2), np.cos(item["yaw"] / 2)
        size.x, size.y, size.z = item["size"]
        message.detections.append(detection)
    return message


def test_no_answer_is_lost_and_memory_is_bounded(robot, room):
    dense = room.upsample_points(POINT_COUNT)
    # Use two different maps, so that the tiles must be re-encoded.
    x, _, z = dense.positions.T
    is_removed = (x < np.median(x)) & (z > np.quantile(z, 0.5)) & (z < np.quantile(z, 0.7))
    clouds = [serialize_message(dense.build_cloud(selection=selection)) for selection in (slice(None), ~is_removed)]
    malformed = PointCloud2(header=room.build_cloud().header, width=POINT_COUNT, height=1)
    texts = itertools.cycle(command["text"] for command in room.labels["commands"])

    navigator, outcomes = FakeNavigator(robot, "soak_navigator"), itertools.cycle(["succeed", "abort", "abort"])
    robot.start_node("-p", "navigate_action:=soak_navigator")
    detection_publisher = robot.connect_publisher("/detections", Detection3DArray)
    costmap_publisher = robot.connect_publisher("/costmap", OccupancyGrid)
    publisher = robot.connect_publisher("/cloud", qos=2)
    publisher.publish(clouds[1])
    robot.wait_for_map()
    answers, maps = robot.received["answer"], robot.received["objects"]
    sent, sent_at, answered_at, mapped_at, memory, start = [], [], [], [], [], time.monotonic()

    def record_arrivals():
        """Records the arrival times of new messages, and drops the large ones. Returns the current time."""
        now = time.monotonic()
        answered_at.extend([now] * (len(answers) - len(answered_at)))
        mapped_at.extend([now] * len(maps))
        for topic in ("objects", "detections", "markers"):
            robot.received[topic].clear()
        while navigator.goals:
            navigator.finish_goal(navigator.goals.pop(), next(outcomes))
        return now

    for cycle in range(CYCLE_COUNT):
        publisher.publish(malformed if cycle % MALFORMED_INTERVAL == 3 else clouds[cycle % 2])
        detection_publisher.publish(build_detections(room, 0.01 * (cycle % 3)))
        costmap_publisher.publish(build_costmap(0))
        assert robot.set_parameters(
            robot_radius=0.2 + 0.05 * (cycle % 3), min_object_score=0.3 + cycle // 5 % 2 / 10
        ).successful
        for step in range(COMMANDS_PER_CYCLE):
            if cycle % DEACTIVATION_INTERVAL == 1 and step in (6, 8):
                robot.wait_until(lambda: record_arrivals() and len(answers) == len(sent), "the answers so far")
                assert robot.change_state(label="deactivate" if step == 6 else "activate")
            sent.append("" if len(sent) % MALFORMED_INTERVAL == 3 else next(texts))
            sent_at.append(record_arrivals())
            robot.command_publisher.publish(String(data=sent[-1]))
            deadline = start + PERIOD_SECONDS * (cycle + (step + 1) / COMMANDS_PER_CYCLE)
            robot.wait_until(lambda deadline=deadline: record_arrivals() >= deadline, "the next send time")
        memory.append(read_resident_mb(robot.process))
    map_gaps = np.diff([start, *mapped_at, time.monotonic()])

    robot.wait_until(lambda: record_arrivals() and len(answered_at) >= len(sent), "the last answers")
    assert [answer.command for answer in answers] == sent
    latencies, report = np.subtract(answered_at, sent_at), robot.wait_for_diagnostics()
    print(
        f"{len(answers)} answers; seconds to one (median, 99%, max): {np.quantile(latencies, [0.5, 0.99, 1]).round(3)}"
    )
    print(f"{len(mapped_at)} maps; max seconds between two: {map_gaps.max():.1f}; {report}")
    print(f"resident MB: {[round(mb) for mb in memory[:: CYCLE_COUNT // 10]]}; max: {max(memory):.0f}")
    errors = [answer.reply for answer in answers if answer.status in ("error", "no_scene")]
    print(f"{len(errors)} answers while inactive; {len(navigator.outcomes)} navigation goals")
    assert {reply.split(",")[0] for reply in errors} == {"I am inactive"} and len(errors) < len(answers) / 10
    assert sum(answer.status == "found" for answer in answers) > len(answers) / 10
    assert int(report["tiles_encoded"]) > 1
    assert max(latencies.max(), map_gaps.max()) < MAX_STALL_SECONDS
    assert max(memory) - max(memory[: CYCLE_COUNT // 2]) < MAX_GROWTH_MB
