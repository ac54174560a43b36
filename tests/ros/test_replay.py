"""Tests that `groundcap replay` and the running node return the same answers for the same messages."""

import json
import subprocess

import pytest
from bags import write_bag
from std_msgs.msg import String


@pytest.mark.parametrize("mode", ["replace", "accumulate"])
def test_replay_answers_as_the_node_does(robot, room, tmp_path, mode):
    cloud, parameter = room.build_cloud(), ["-p", f"cloud_mode:={mode}"]
    commands = [command["text"] for command in room.labels["commands"][:8]] + ["the other one", "thank you", "stop"]
    robot.start_node(*parameter)
    robot.connect_publisher("/cloud").publish(cloud)
    robot.wait_for_map()
    live = [robot.send_commands(command)[0] for command in commands]

    write_bag(tmp_path / "run.db3", [("/cloud", cloud), *(("/command", String(data=text)) for text in commands)])
    lines = subprocess.check_output(["groundcap", "replay", tmp_path / "run.db3", "--json", *parameter], text=True)
    assert any(answer.candidates for answer in live)
    for answer, replayed in zip(live, map(json.loads, lines.splitlines()), strict=True):
        assert (answer.status, answer.reply) == (replayed["status"], replayed["reply"])
        assert (answer.has_goal, answer.should_move) == (replayed["goal"] is not None, replayed["should_move"])
        candidates = [
            (item.id, item.description, [item.center.x, item.center.y, item.center.z]) for item in answer.candidates
        ]
        assert candidates == [(item["id"], item["description"], item["center"]) for item in replayed["candidates"]]
