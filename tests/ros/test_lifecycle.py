"""Tests the lifecycle services with the call sequence of Nav2's lifecycle manager."""

from bond.msg import Status
from lifecycle_msgs.msg import Transition, TransitionEvent
from lifecycle_msgs.srv import GetAvailableStates, GetAvailableTransitions, GetState
from navigator import FakeNavigator, click_reachable_object
from robot import LATCHED, RELIABLE
from sensor_msgs.msg import PointCloud2


def get_state(robot):
    return robot.call_service("groundcap/get_state", GetState).current_state.label


def list_transitions(robot, service):
    descriptions = robot.call_service(f"groundcap/{service}", GetAvailableTransitions).available_transitions
    return [description.transition.label for description in descriptions]


def test_a_manager_can_start_pause_resume_and_shut_down_the_node(robot, room):
    navigator = FakeNavigator(robot)
    events = robot.record_topic("groundcap/transition_event", TransitionEvent, RELIABLE)
    heartbeats = robot.record_topic("bond", Status, RELIABLE)
    cloud_publisher = robot.node.create_publisher(PointCloud2, "cloud", LATCHED)
    cloud_publisher.publish(room.build_cloud())
    robot.start_node("-p", "autostart_node:=false", "-p", "navigate_action:=navigate_to_pose")
    assert get_state(robot) == "unconfigured"
    assert list_transitions(robot, "get_available_transitions") == ["configure", "shutdown"]
    assert len(list_transitions(robot, "get_transition_graph")) == 12
    assert len(robot.call_service("groundcap/get_available_states", GetAvailableStates).available_states) == 9
    assert not robot.change_state(id=Transition.TRANSITION_ACTIVATE)

    assert robot.change_state(id=Transition.TRANSITION_CONFIGURE) and get_state(robot) == "inactive"
    assert heartbeats == [] and robot.received["objects"] == []
    assert robot.change_state(id=Transition.TRANSITION_ACTIVATE) and get_state(robot) == "active"
    robot.wait_until(lambda: len(heartbeats) > 2, "heartbeats")
    assert {(status.id, status.active) for status in heartbeats} == {("groundcap", True)}
    click_reachable_object(robot)
    assert robot.send_commands("go there")[0].should_move
    goal = navigator.wait_for_goal()

    assert robot.change_state(label="deactivate")
    robot.wait_until(lambda: goal.is_cancel_requested and not heartbeats[-1].active, "the cancel and the bond's end")
    robot.wait_until(lambda: cloud_publisher.get_subscription_count() == 0, "the cloud's subscription to end")
    order, stop = robot.send_commands("go back", "stop")
    assert (order.status, order.should_move, stop.intent) == ("error", False, "stop")
    robot.wait_until(lambda: robot.received["cancel"], "the cancel")
    assert len(robot.received["goal_pose"]) == 1

    cloud_publisher.publish(room.build_cloud(stamp_seconds=2))
    assert robot.change_state(label="activate")
    robot.wait_for_map(stamp_seconds=2)
    assert all(robot.change_state(label=label) for label in ("deactivate", "cleanup", "shutdown"))
    assert get_state(robot) == "finalized" and not robot.change_state(label="configure")
    robot.wait_until(lambda: len(events) == 14, "two events for each transition")
    assert [event.goal_state.label for event in events[:4]] == ["configuring", "inactive", "activating", "active"]
