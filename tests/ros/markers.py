"""Assertions on markers."""

import math

import pytest
from visualization_msgs.msg import Marker


def to_xyz(point):
    return [point.x, point.y, point.z]


def check_markers(markers):
    """Asserts that no marker in `markers` would cause an RViz error or be invisible."""
    assert markers[0].action == Marker.DELETEALL
    assert len({(marker.ns, marker.id) for marker in markers}) == len(markers)
    for marker in markers:
        assert marker.header.frame_id == "map"
    for marker in markers[1:]:
        rotation = marker.pose.orientation
        assert math.hypot(rotation.x, rotation.y, rotation.z, rotation.w) == pytest.approx(1)
        assert all(math.isfinite(value) for point in [marker.pose.position, *marker.points] for value in to_xyz(point))
        assert marker.color.a > 0
        if marker.type == Marker.TEXT_VIEW_FACING:
            assert marker.text.strip() and marker.scale.z > 0
        elif marker.type == Marker.LINE_LIST:
            assert marker.points and len(marker.points) % 2 == 0 and marker.scale.x > 0
        else:
            assert min(to_xyz(marker.scale)) > 0
