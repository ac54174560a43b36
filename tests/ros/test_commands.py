"""Tests the command topic and the node's outputs for each command."""

import itertools
import json
import math
import subprocess

import pytest
from markers import check_markers, to_xyz
from rclpy.serialization import deserialize_message, serialize_message
from robot import OUTPUTS

GROUNDED_STATUSES = {"found", "ambiguous", "not_found"}


def test_a_latched_cloud_then_a_burst_gives_every_answer_in_order_and_valid_markers(mapped_robot, room):
    forms = ("go to the {}", "Where is the {}?", "find the {} by the wall")
    texts = [form.format(name) for form in forms for name in room.list_unique_classes()]
    commands = list(itertools.islice(itertools.cycle(texts), 30))
    answers = mapped_robot.send_commands(*commands)
    mapped_robot.wait_for_diagnostics()

    assert [answer.command for answer in mapped_robot.received["answer"]] == commands
    assert [reply.data for reply in mapped_robot.received["reply"]] == [answer.reply for answer in answers]
    assert all(answer.status in GROUNDED_STATUSES and answer.reply for answer in answers)
    assert any(answer.status == "found" for answer in answers)
    for array in mapped_robot.received["markers"]:
        check_markers(array.markers)
    assert any(marker.text for marker in mapped_robot.received["markers"][-1].markers)


def test_a_burst_beyond_the_queue_loses_no_answer(mapped_robot):
    commands = [f"find the table number {number}" for number in range(300)]
    assert [answer.command for answer in mapped_robot.send_commands(*commands)] == commands


def test_the_node_answers_as_the_command_line_does(mapped_robot, room, order):
    """Every field of the message that rclpy decodes equals the JSON field of the same name."""
    (answer,) = mapped_robot.send_commands(order)
    process = subprocess.run(["groundcap", "ground", "--json", room.path, order], capture_output=True, check=True)
    expected = json.loads(process.stdout)

    assert (answer.status, answer.reply) == (expected["status"], expected["reply"])
    assert (answer.intent, answer.should_move) == (expected["intent"], expected["should_move"]) == ("go", True)
    assert (answer.header.frame_id, answer.header.stamp.sec) == ("map", 1)
    assert len(answer.candidates) == len(expected["candidates"])
    for actual_item, expected_item in zip(answer.candidates, expected["candidates"], strict=True):
        assert (actual_item.id, actual_item.label, actual_item.description) == (
            expected_item["id"],
            expected_item["label"],
            expected_item["description"],
        )
        numbers = [*expected_item["center"], *expected_item["size"], expected_item["yaw"], expected_item["score"]]
        assert [
            *to_xyz(actual_item.center),
            *to_xyz(actual_item.size),
            actual_item.yaw,
            actual_item.score,
        ] == pytest.approx(numbers, abs=1e-3)
    goal = [*expected["goal"]["position"], expected["goal"]["yaw"]]
    assert [*to_xyz(answer.goal.position), answer.goal.yaw] == pytest.approx(goal, abs=1e-3)


def test_the_cdr_layout_matches_rclpy(mapped_robot, order):
    """CDR padding is undefined, so rclpy's bytes may differ only at offsets where the node's bytes are zero."""
    raw = {
        topic: mapped_robot.record_topic(topic, message_type, qos, raw=True)
        for topic, (message_type, qos) in OUTPUTS.items()
    }
    mapped_robot.wait_for_diagnostics()
    mapped_robot.send_commands(order)
    mapped_robot.send_commands("stop")
    mapped_robot.wait_until(lambda: all(raw.values()), "a message on every topic")

    for topic, (message_type, _) in OUTPUTS.items():
        for node_bytes in raw[topic]:
            rclpy_bytes = serialize_message(deserialize_message(node_bytes, message_type))
            assert math.ceil(len(node_bytes) / 4) == math.ceil(len(rclpy_bytes) / 4), topic
            assert all(
                actual in (expected, 0) for actual, expected in zip(node_bytes[4:], rclpy_bytes[4:], strict=False)
            ), topic


def test_detections_match_the_objects(mapped_robot):
    objects = mapped_robot.wait_for_map().objects
    detections = mapped_robot.wait_until(lambda: mapped_robot.received["detections"], "detections")[-1].detections
    assert objects and len(objects) == len(detections)
    for item, detection in zip(objects, detections, strict=True):
        assert (detection.id, detection.results[0].hypothesis.class_id) == (str(item.id), item.label)
        assert (detection.bbox.center.position, detection.bbox.size) == (item.center, item.size)


def test_only_a_motion_command_sends_a_goal_and_stop_cancels(mapped_robot, order):
    mapped_robot.send_commands(order.replace("go to", "where is"), "Thank you.", "[BLANK_AUDIO]")
    (answer,) = mapped_robot.send_commands(order)
    mapped_robot.wait_for_diagnostics()
    (goal,) = mapped_robot.received["goal_pose"]
    assert (goal.header.frame_id, goal.pose.position) == ("map", answer.goal.position)
    assert not mapped_robot.received["cancel"]

    mapped_robot.send_commands("Stop!")
    mapped_robot.wait_until(lambda: mapped_robot.received["cancel"], "the cancel")


def test_malformed_commands_get_their_answers_and_the_node_keeps_running(mapped_robot, order):
    not_utf8 = b"\0\x01\0\0\x04\0\0\0\xff\xfe\xfd\0"
    with_nul = b"\0\x01\0\0\x04\0\0\0a\0b\0"
    empty, oversized, *_, valid = mapped_robot.send_commands(
        "", "chair " * 20_000, not_utf8, with_nul, "椅子 🪑 %s {}", order
    )
    assert (empty.status, oversized.status, valid.status) == ("not_a_command", "error", "found")


def test_a_command_before_any_cloud_gets_no_scene(robot):
    robot.start_node()
    assert robot.send_commands("go to the chair")[0].status == "no_scene"
