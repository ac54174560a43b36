"""Tests external detections, user-assigned names and the map_file parameter."""

import signal

from groundcap_msgs.srv import SetName
from robot import LATCHED, ROOT
from sensor_msgs.msg import PointCloud2
from vision_msgs.msg import Detection3D, Detection3DArray, ObjectHypothesisWithPose


def build_detections(class_id, room):
    """Returns a small box on the room's largest unique object."""
    support = room.list_unique_objects()[0]
    result = ObjectHypothesisWithPose()
    result.hypothesis.class_id, result.hypothesis.score = class_id, 0.9
    detection = Detection3D(results=[result])
    position, size = detection.bbox.center.position, detection.bbox.size
    position.x, position.y, position.z = map(float, support["center"])
    position.z += support["size"][2] / 2 + 0.05
    size.x = size.y = size.z = 0.1
    message = Detection3DArray(detections=[detection])
    message.header.frame_id = "map"
    return message


def wait_for_label(robot, label):
    def find_object():
        return next(
            (item for array in robot.received["objects"] for item in array.objects if item.label == label), None
        )

    return robot.wait_until(find_object, f"an object labelled {label}")


def publish_room(robot, room):
    robot.cloud_publisher = robot.node.create_publisher(PointCloud2, "/cloud", LATCHED)
    robot.cloud_publisher.publish(room.build_cloud())


def test_a_named_detection_persists_after_sigkill(robot, room, tmp_path):
    arguments = ["-p", f"map_file:={tmp_path / 'objects.map'}"]
    publish_room(robot, room)
    robot.start_node(*arguments)
    robot.connect_publisher("/detections", Detection3DArray).publish(build_detections("mug", room))
    mug = wait_for_label(robot, "mug")
    refusal = robot.call_service("/groundcap/set_name", SetName, name="stop", object_id=mug.id)
    assert not refusal.success and refusal.message
    assert robot.call_service("/groundcap/set_name", SetName, name="Anna's mug", object_id=mug.id).success

    robot.stop_node(signal.SIGKILL)
    robot.spin_for(0.5)
    robot.received["objects"].clear()
    robot.start_node(*arguments)
    assert wait_for_label(robot, "mug").id == mug.id
    robot.wait_for_diagnostics()
    (answer,) = robot.send_commands("where is Anna's mug?")
    assert (answer.status, answer.candidates[0].id) == ("found", mug.id)


def test_the_isaac_ros_launch_file_names_the_numeric_class(robot, room):
    publish_room(robot, room)
    robot.launch_node(ROOT / "launch/isaac_ros.launch.xml", "object_name:=cereal box")
    robot.connect_publisher("/centerpose/detections", Detection3DArray).publish(build_detections("0", room))
    assert wait_for_label(robot, "cereal box").score > 0.8
