"""Tests the node in accumulate mode on a recording of a real depth camera."""

import json
import math
import time

import pytest
from rclpy.serialization import deserialize_message
from robot import LATCHED, RELIABLE
from rooms import SHARED_DATA
from sensor_msgs.msg import PointCloud2
from tf2_msgs.msg import TFMessage

CAMERA = "/camera/depth/color/points"
TOPICS = {CAMERA: (PointCloud2, RELIABLE), "/tf": (TFMessage, RELIABLE), "/tf_static": (TFMessage, LATCHED)}


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="needs the shared bags")
def test_depth_frames_make_a_map_in_which_the_table_is_found(robot):
    # scripts/test installs the mcap package only if the shared bags are present.
    from mcap.reader import make_reader

    with (SHARED_DATA / "formats/bags/red_kitchen_mcap/red_kitchen_mcap.mcap").open("rb") as bag:
        messages = [(channel.topic, message.data) for _, channel, message in make_reader(bag).iter_messages(TOPICS)]

    robot.start_node("-p", "cloud_mode:=accumulate", "-r", f"cloud:={CAMERA}")
    publishers = {topic: robot.connect_publisher(topic, *options) for topic, options in TOPICS.items()}
    for topic, data in messages:
        publishers[topic].publish(data)
        time.sleep(0.1)
    last_frame = next(data for topic, data in reversed(messages) if topic == CAMERA)
    robot.wait_for_map(deserialize_message(last_frame, PointCloud2).header.stamp.sec)

    (answer,) = robot.send_commands("go to the table")
    labels = json.loads((SHARED_DATA / "scans/red_kitchen.json").read_text())["objects"]
    table = next(item["center"] for item in labels if item["class"] == "table")
    best = answer.candidates[0].center
    assert answer.status in ("found", "ambiguous") and math.dist([best.x, best.y, best.z], table) < 0.6
