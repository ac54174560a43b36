"""Tests that no motion command sent before a stop produces a goal after the cancel, on any pair of channels."""

import itertools
import signal
import time
import uuid

import pytest
import rclpy
from action_msgs.srv import CancelGoal
from geometry_msgs.msg import PoseStamped
from groundcap_msgs import action
from groundcap_msgs.msg import Answer
from groundcap_msgs.srv import Ground
from rclpy.serialization import serialize_message
from robot import RELIABLE
from std_msgs.msg import Empty, String
from unique_identifier_msgs.msg import UUID
from whisper_msgs.msg import Transcription

CHANNELS = ("command", "speech", "transcription", "service", "action")
ORDERS_PER_TRIAL = 3
# (delay_cause, stop_delay): what delays the node, and the seconds between the motion commands and the stop.
TRIALS = (("cloud", 0.005), ("none", 0.0), ("none", 0.02), ("suspended", 0.001))


class TimestampingPeer:
    """Uses every command channel, and records when the node sent each output.

    Delivery across topics is unordered, and rclpy's executor hides source timestamps, so it polls its endpoints.
    """

    def __init__(self):
        self.node = node = rclpy.create_node("timestamping_peer")
        topic_types = {"command": String, "speech": String, "transcription": Transcription}
        self.publishers = {topic: node.create_publisher(type_, topic, RELIABLE) for topic, type_ in topic_types.items()}
        output_types = {"answer": Answer, "goal_pose": PoseStamped, "cancel": Empty}
        self.subscriptions = {
            name: node.create_subscription(type_, f"groundcap/{name}", print, RELIABLE)
            for name, type_ in output_types.items()
        }
        prefix, action_types = "groundcap/ground_action/_action", action.Ground.Impl
        self.clients = {
            "ground": node.create_client(Ground, "groundcap/ground"),
            "send_goal": node.create_client(action_types.SendGoalService, f"{prefix}/send_goal"),
            "get_result": node.create_client(action_types.GetResultService, f"{prefix}/get_result"),
        }
        self.goal_ids = {}
        self.reset_records()

    def reset_records(self):
        self.unanswered_count, self.unseen_goal_count = 0, 0
        self.move_times, self.cancel_times = [], []

    def is_connected(self):
        has_subscribers = all(publisher.get_subscription_count() for publisher in self.publishers.values())
        return has_subscribers and all(client.service_is_ready() for client in self.clients.values())

    def send_request(self, name, **fields):
        client = self.clients[name]
        return client.handle.send_request(client.srv_type.Request(**fields))

    def send_command(self, channel, text):
        self.unanswered_count += 1
        if channel == "service":
            self.send_request("ground", command=text)
        elif channel == "action":
            goal_id = UUID(uuid=list(uuid.uuid4().bytes))
            self.goal_ids[self.send_request("send_goal", goal_id=goal_id, goal=action.Ground.Goal(command=text))] = (
                goal_id
            )
        else:
            self.publishers[channel].publish(
                Transcription(text=text) if channel == "transcription" else String(data=text)
            )

    def poll_outputs(self):
        """Polls the outputs, and returns whether all expected answers and goals have been received."""
        for name, subscription in self.subscriptions.items():
            while taken := subscription.handle.take_message(subscription.msg_type, False):
                message, info = taken
                if name == "answer":
                    self.unanswered_count -= 1
                    self.unseen_goal_count += message.should_move
                elif name == "goal_pose":
                    self.unseen_goal_count -= 1
                    self.move_times.append(info["source_timestamp"])
                else:
                    self.cancel_times.append(info["source_timestamp"])
        for name, client in self.clients.items():
            while (taken := client.handle.take_response(client.srv_type.Response))[0] is not None:
                info, response = taken
                if name == "send_goal":
                    self.send_request("get_result", goal_id=self.goal_ids.pop(info.request_id.sequence_number))
                    continue
                self.unanswered_count -= 1
                if response.answer.should_move if name == "ground" else response.result.goal_pose.header.frame_id:
                    self.move_times.append(info.source_timestamp)
        return self.unanswered_count == 0 and self.unseen_goal_count <= 0


@pytest.fixture
def peer(mapped_robot):
    peer = TimestampingPeer()
    mapped_robot.wait_until(peer.is_connected, "every channel")
    mapped_robot.wait_for_diagnostics()
    yield peer
    peer.node.destroy_node()


def test_no_earlier_command_moves_the_robot_after_a_cancel(mapped_robot, room, order, peer):
    robot, order = mapped_robot, f"robot, {order}"
    # Duplicate points change neither the map nor the answer to the motion command.
    repeat_count = 2_000_000 // len(room.positions) + 1
    large_cloud = serialize_message(room.build_cloud(selection=list(range(len(room.positions))) * repeat_count))
    late_trials, withheld_count = [], 0
    for order_channel, stop_channel in itertools.product(CHANNELS, repeat=2):
        for delay_cause, stop_delay in TRIALS:
            peer.reset_records()
            if delay_cause == "cloud":
                robot.cloud_publisher.publish(large_cloud)
            elif delay_cause == "suspended":
                robot.process.send_signal(signal.SIGSTOP)
            for _ in range(ORDERS_PER_TRIAL):
                peer.send_command(order_channel, order)
            time.sleep(stop_delay)
            peer.send_command(stop_channel, "stop")
            robot.process.send_signal(signal.SIGCONT)
            robot.wait_until(lambda: peer.poll_outputs() and peer.cancel_times, "the answers and the cancel")

            (cancel_time,) = peer.cancel_times
            withheld_count += ORDERS_PER_TRIAL - len(peer.move_times)
            if any(move_time > cancel_time for move_time in peer.move_times):
                late_trials.append((order_channel, stop_channel, delay_cause, stop_delay))

        peer.reset_records()
        peer.send_command(order_channel, order)
        robot.wait_until(peer.poll_outputs, "the answer")
        assert peer.move_times, (
            f"an order on {order_channel} after a stop on {stop_channel}:\n{robot.read_log()[-2000:]}"
        )

    trial_count = len(CHANNELS) ** 2 * len(TRIALS)
    print(f"{trial_count} trials; {withheld_count} of {trial_count * ORDERS_PER_TRIAL} orders were withheld")
    assert late_trials == []
    assert withheld_count > 0


def test_the_cancel_request_is_repeated_after_a_recent_goal(mapped_robot, order):
    robot, requests = mapped_robot, []
    robot.node.create_service(
        CancelGoal, "groundcap/cancel_goal", lambda request, response: requests.append(request) or response
    )
    # On a loaded machine the stop may arrive too late to require a repeat, in which case the test retries.
    for stop_count in range(1, 11):
        robot.wait_for_diagnostics()
        assert robot.send_commands(order)[0].should_move
        robot.send_commands("stop")
        robot.wait_for_diagnostics()
        if len(requests) > stop_count:
            break
    assert len(requests) > len(robot.received["cancel"]) == stop_count
