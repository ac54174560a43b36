"""Tests clouds with every QoS profile, on several topics, in other frames, and with malformed data."""

import array
import math

import numpy as np
import pytest
from geometry_msgs.msg import TransformStamped
from robot import BEST_EFFORT, LATCHED, RELIABLE
from rooms import Room
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage


def build_translation(child, x):
    transform = TransformStamped(child_frame_id=child)
    transform.header.frame_id, transform.header.stamp.sec = "map", 1
    transform.transform.translation.x = x
    return TFMessage(transforms=[transform])


def get_x_range(objects):
    x_values = [item.center.x for item in objects.objects]
    return min(x_values), max(x_values)


@pytest.mark.parametrize("qos", [RELIABLE, LATCHED], ids=["volatile", "latched"])
def test_each_reliable_cloud_is_taken_once(robot, room, qos):
    robot.start_node()
    publisher = robot.connect_publisher("/cloud", qos=qos)
    for stamp_seconds in (1, 2):
        publisher.publish(room.build_cloud(stamp_seconds=stamp_seconds))
        robot.wait_for_map(stamp_seconds)
    assert robot.wait_for_diagnostics()["clouds_received"] == "2"


def test_best_effort_clouds_arrive_under_a_remapped_name(robot, room):
    """Fast DDS drops most large best-effort messages, so the cloud is subsampled and published repeatedly."""
    robot.start_node("-r", "cloud:=/camera/points")
    publisher = robot.connect_publisher("/camera/points", qos=BEST_EFFORT)
    cloud = room.build_cloud(selection=slice(None, None, len(room.positions) // 15_000 + 1))
    robot.node.create_timer(0.2, lambda: publisher.publish(cloud))
    assert robot.wait_for_map().header.frame_id == "map"


def test_several_topics_make_one_map(robot, room):
    robot.start_node("-p", "cloud_topics:=[annex, /cloud]")
    annex = Room(room.path, room.positions + np.float32([15, 0, 0]), room.colors, room.labels)
    robot.connect_publisher("/cloud").publish(room.build_cloud(stamp_seconds=1))
    min_x, max_x = get_x_range(robot.wait_for_map(1))
    robot.connect_publisher("/annex").publish(annex.build_cloud(stamp_seconds=2))
    assert get_x_range(robot.wait_for_map(2)) == pytest.approx((min_x, max_x + 15), abs=2)
    assert robot.wait_for_diagnostics()["clouds_received"] == "2"


@pytest.mark.parametrize(("topic", "qos"), [("/tf_static", LATCHED), ("/tf", RELIABLE)], ids=["static", "moving"])
def test_a_cloud_is_transformed_to_the_target_frame(robot, room, topic, qos):
    robot.start_node()
    robot.connect_publisher(topic, TFMessage, qos).publish(build_translation("scanner", 100.0))
    robot.connect_publisher("/cloud").publish(room.build_cloud(frame="scanner"))
    min_x, max_x = get_x_range(robot.wait_for_map())
    assert room.positions[:, 0].min() + 99 < min_x and max_x < room.positions[:, 0].max() + 101


def test_a_missing_transform_is_reported_with_both_frames(robot, room):
    robot.start_node("-p", "target_frame:=world")
    robot.connect_publisher("/cloud").publish(room.build_cloud(frame="scanner"))
    robot.wait_until(
        lambda: any("scanner" in line and "world" in line for line in robot.read_log().splitlines()), "the warning"
    )
    assert robot.send_commands("go to the chair")[0].status == "no_scene"


def test_missing_cloud_warning_lists_available_topics(robot):
    robot.node.create_publisher(PointCloud2, "/rtabmap/cloud_map", LATCHED)
    robot.start_node()
    robot.wait_for_log("/rtabmap/cloud_map")


def test_two_publishers_on_one_cloud_topic_are_reported(mapped_robot):
    assert "cloud_topics" not in mapped_robot.read_log()
    mapped_robot.connect_publisher("/cloud")
    mapped_robot.wait_for_log("cloud_topics")


def test_malformed_clouds_preserve_the_last_valid_map(mapped_robot, room, order):
    truncated, no_xyz, all_nan, no_step, oversized = (
        room.build_cloud(stamp_seconds=2, selection=slice(5000)) for _ in range(5)
    )
    truncated.data = truncated.data[:1001]
    no_xyz.fields = no_xyz.fields[3:]
    all_nan.data = array.array("B", np.full(len(all_nan.data) // 4, math.nan, "<f4").tobytes())
    no_step.point_step = 0
    oversized.width = oversized.height = 2**32 - 1
    publisher = mapped_robot.cloud_publisher

    for cloud in (truncated, no_xyz, all_nan, no_step, oversized, PointCloud2(header=truncated.header)):
        log_length = len(mapped_robot.read_log())
        publisher.publish(cloud)
        mapped_robot.wait_until(
            lambda log_length=log_length: "[WARN]" in mapped_robot.read_log()[log_length:], "a warning"
        )
        (answer,) = mapped_robot.send_commands(order)
        assert answer.candidates and answer.header.stamp.sec == 1

    publisher.publish(room.build_cloud(stamp_seconds=3))
    mapped_robot.wait_for_map(3)


def test_simulated_time_stamps_the_diagnostics(robot):
    robot.start_node("-p", "use_sim_time:=true")
    clock = Clock()
    clock.clock.sec = 77
    publisher = robot.connect_publisher("/clock", Clock, BEST_EFFORT)
    robot.node.create_timer(0.1, lambda: publisher.publish(clock))
    robot.wait_until(lambda: robot.received["diagnostics"][-1].header.stamp.sec == 77, "a report in simulated time")
