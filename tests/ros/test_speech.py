"""Tests wake word handling on the two speech recognition topics."""

import pytest
from robot import LATCHED
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from whisper_msgs.msg import Transcription


@pytest.mark.parametrize("topic", ["speech", "transcription"])
def test_a_motion_command_requires_the_wake_word_and_a_stop_does_not(mapped_robot, order, topic):
    publisher = mapped_robot.connect_publisher(topic, String if topic == "speech" else Transcription)

    def send_speech(text):
        message = text if topic == "speech" else Transcription(text=text, audio_time=1.5)
        return mapped_robot.send_commands(message, publisher=publisher)[0]

    overheard = send_speech(order)
    send_speech("I can't wait for the weekend")
    mapped_robot.wait_for_diagnostics()
    assert not mapped_robot.received["goal_pose"] and not mapped_robot.received["cancel"]
    assert (overheard.command, overheard.should_move) == (order, False)

    answer = send_speech(f"Robot, {order}.")
    (goal,) = mapped_robot.wait_until(lambda: mapped_robot.received["goal_pose"], "the goal")
    assert answer.should_move and goal.pose.position == answer.goal.position

    send_speech("Stop!")
    mapped_robot.wait_until(lambda: mapped_robot.received["cancel"], "the cancel")


def test_a_topic_that_is_both_command_and_speech_is_answered_once_as_speech(robot, room):
    robot.node.create_publisher(PointCloud2, "cloud", LATCHED).publish(room.build_cloud())
    robot.start_node("-r", "speech:=command")
    robot.wait_for_map()
    orders = [f"go to the {name}" for name in room.list_unique_classes()]
    robot.send_commands(*orders)
    robot.wait_for_diagnostics()
    assert [answer.command for answer in robot.received["answer"]] == orders
    assert not robot.received["goal_pose"]
