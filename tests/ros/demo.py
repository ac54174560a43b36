"""Sends a generated room and a few commands to the real node, and prints the answers, for `scripts/demo --ros`."""

import sys
from pathlib import Path

import rclpy
from groundcap_msgs.msg import Answer
from robot import LATCHED, Robot
from rooms import Room
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String


def contains_stop_word(text: str) -> bool:
    """The generator also produces "stop at the table", which the node parses as a stop."""
    return not {"stop", "wait"}.isdisjoint(text.lower().split())


def choose_commands(room: Room) -> list[str]:
    """Returns motion commands with and without the wake word, relations, an absent object, a question and a stop."""
    labelled = room.labels["commands"]
    answerable = [command for command in labelled if command["target"] is not None and not command.get("also")]
    relational = [
        command["text"] for command in answerable if command.get("anchors") and not contains_stop_word(command["text"])
    ]
    present = {item["class"] for item in room.labels["objects"]}
    absent = [name for name in ("bathtub", "refrigerator", "bed") if name not in present]
    return [
        *(f"Robot, go to the {name}." for name in room.list_unique_classes()[:2]),
        *(f"Go to the {name}." for name in room.list_unique_classes()[:1]),
        *sorted(relational, key=len)[:2],
        *(f"Where is the {name}?" for name in absent[:1]),
        "What do you see?",
        "Stop!",
    ]


def print_answer(answer: Answer) -> None:
    print(f"\n> {answer.command}\n  {answer.status}: {answer.reply}")
    if answer.status == Answer.FOUND and answer.candidates:
        best = answer.candidates[0]
        center, size = best.center, best.size
        print(
            f"  {best.label} {best.id}, score {best.score:.2f}, at ({center.x:.2f}, {center.y:.2f}, {center.z:.2f}), "
            f"{size.x:.2f} x {size.y:.2f} x {size.z:.2f} m: {best.description}"
        )
    if answer.should_move:
        goal = answer.goal
        print(f"  published the goal ({goal.position.x:.2f}, {goal.position.y:.2f}), yaw {goal.yaw:.2f}")


def main() -> None:
    room = Room.read_room_with_most_unique_objects(Path(sys.argv[1]))
    rclpy.init()
    with Robot() as robot:
        robot.node.create_publisher(PointCloud2, "/cloud", LATCHED).publish(room.build_cloud())
        robot.start_node()
        objects = robot.wait_for_map().objects
        print(f"Sent a generated room of {len(room.positions):,} points. The node found {len(objects)} objects in it.")
        speech = robot.connect_publisher("/speech", String)
        for command in choose_commands(room):
            print_answer(robot.send_commands(command, publisher=speech)[0])
        markers = robot.wait_until(lambda: robot.received["markers"], "markers")[-1].markers
        print(f"\n/groundcap/markers holds {len(markers)} markers for RViz.")
    rclpy.shutdown()


if __name__ == "__main__":
    main()
