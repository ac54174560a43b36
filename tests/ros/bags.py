"""Writes bags without rosbag2."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from rclpy.serialization import serialize_message

TOPICS = {"/cloud": "sensor_msgs/msg/PointCloud2", "/command": "std_msgs/msg/String"}


def write_bag(path: Path, messages: list[tuple[str, Any]]) -> None:
    """Writes a bare SQLite bag of (topic, message) pairs, a second apart."""
    with closing(sqlite3.connect(path)) as bag, bag:
        bag.execute("CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type)")
        bag.execute("CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp, data)")
        ids = {
            topic: bag.execute("INSERT INTO topics VALUES (NULL, ?, ?)", (topic, message_type)).lastrowid
            for topic, message_type in TOPICS.items()
        }
        for second, (topic, message) in enumerate(messages):
            row = (ids[topic], second * 10**9, serialize_message(message))
            bag.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?)", row)
