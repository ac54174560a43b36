"""Loads labelled scans, and converts them to PointCloud2 messages."""

import array
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField

PLY_POINT = np.dtype([("xyz", "<f4", 3), ("rgb", "u1", 3)])
SHARED_DATA = Path(os.environ.get("GROUNDCAP_SHARED", Path(__file__).parents[3] / "shared"), "data")


@dataclass
class Room:
    """A scan and its labels, as `groundcap-train synth` writes them."""

    path: Path
    positions: np.ndarray
    colors: np.ndarray
    labels: dict[str, Any]

    @staticmethod
    def read_ply(path: Path) -> "Room":
        body = path.read_bytes().split(b"end_header\n", 1)[1]
        points = np.frombuffer(body, PLY_POINT)
        return Room(path, points["xyz"], points["rgb"], json.loads(path.with_suffix(".json").read_text()))

    @staticmethod
    def read_room_with_most_unique_objects(directory: Path) -> "Room":
        rooms = [Room.read_ply(path) for path in sorted(directory.glob("*.ply"))]
        return max(rooms, key=lambda room: len(room.list_unique_objects()))

    def write_ply(self) -> None:
        """Writes the scan without its labels."""
        points = np.zeros(len(self.positions), PLY_POINT)
        points["xyz"], points["rgb"] = self.positions, self.colors
        columns = ["float x", "float y", "float z", "uchar red", "uchar green", "uchar blue"]
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(points)}"]
        header += [*(f"property {column}" for column in columns), "end_header\n"]
        self.path.write_bytes("\n".join(header).encode() + points.tobytes())

    def list_unique_objects(self) -> list[dict[str, Any]]:
        """Returns the objects whose class is unique in the room, largest first."""
        objects = sorted(self.labels["objects"], key=lambda item: -np.prod(item["size"]))
        classes = [item["class"] for item in objects]
        return [item for item in objects if classes.count(item["class"]) == 1]

    def list_unique_classes(self) -> list[str]:
        return [item["class"] for item in self.list_unique_objects()]

    def upsample_points(self, point_count: int) -> "Room":
        """Samples `point_count` points with replacement, and adds 5 mm of noise."""
        rng = np.random.default_rng(0)
        indices = rng.integers(len(self.positions), size=point_count)
        positions = self.positions[indices] + rng.normal(0, 0.005, (point_count, 3)).astype("f4")
        return Room(self.path, positions, self.colors[indices], self.labels)

    def build_cloud(self, frame: str = "map", stamp_seconds: int = 1, selection: Any = slice(None)) -> PointCloud2:
        """Returns the selected points in PCL's layout."""
        positions = self.positions[selection]
        points = np.zeros(len(positions), [("xyz", "<f4", 3), ("bgra", "u1", 4)])
        points["xyz"], points["bgra"][:, :3] = positions, self.colors[selection][:, ::-1]
        names = ["x", "y", "z", "rgb"]
        fields = [PointField(name=n, offset=4 * i, datatype=PointField.FLOAT32, count=1) for i, n in enumerate(names)]
        cloud = PointCloud2(height=1, width=len(points), fields=fields, point_step=16, row_step=points.nbytes)
        cloud.header.frame_id, cloud.header.stamp.sec = frame, stamp_seconds
        cloud.data = array.array("B", points.tobytes())
        return cloud
