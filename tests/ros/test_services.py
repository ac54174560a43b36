"""Tests the node's services and its Ground action."""

from action_msgs.msg import GoalStatus
from geometry_msgs.msg import PoseStamped
from groundcap_msgs import action
from groundcap_msgs.srv import Describe, Ground
from rclpy.action import ActionClient
from std_msgs.msg import String
from std_srvs.srv import Trigger


def fill_command_queue(robot):
    """Fills the command queue, so that a subsequent action goal stays pending."""
    answer_count = len(robot.received["answer"])
    for number in range(150):
        robot.command_publisher.publish(String(data=f"find the table number {number}"))
    robot.wait_until(lambda: len(robot.received["answer"]) > answer_count, "the first answer")


def send_goal(robot, client, command, feedback_callback=None):
    return robot.wait_for_result(client.send_goal_async(action.Ground.Goal(command=command), feedback_callback))


def get_result(robot, goal):
    response = robot.wait_for_result(goal.get_result_async())
    return response.status, response.result


def test_ground_answers_only_its_caller(mapped_robot, order):
    (expected,) = mapped_robot.send_commands(order)
    assert mapped_robot.call_service("/groundcap/ground", Ground, command=order).answer == expected
    mapped_robot.wait_for_diagnostics()
    assert (len(mapped_robot.received["answer"]), len(mapped_robot.received["goal_pose"])) == (1, 1)


def test_describe_lists_the_objects_until_clear(mapped_robot):
    call_service = mapped_robot.call_service
    assert call_service("/groundcap/describe", Describe).objects == mapped_robot.wait_for_map().objects != []
    assert call_service("/groundcap/clear", Trigger).success
    assert call_service("/groundcap/describe", Describe).objects == []
    assert call_service("/groundcap/ground", Ground, command="the chair").answer.status == "no_scene"


def test_the_action_gives_feedback_and_a_pose(mapped_robot, target_class, action_client):
    feedback = []
    for command in (f"go to the {target_class}", f"the {target_class}"):
        status, result = get_result(mapped_robot, send_goal(mapped_robot, action_client, command, feedback.append))
        assert (status, result.answer.status, result.answer.should_move) == (GoalStatus.STATUS_SUCCEEDED, "found", True)
        assert (result.goal_pose.header.frame_id, result.goal_pose.pose.position) == (
            "map",
            result.answer.goal.position,
        )

    fill_command_queue(mapped_robot)
    feedback.clear()
    get_result(mapped_robot, send_goal(mapped_robot, action_client, "the chair", feedback.append))
    assert feedback[0].feedback.stage == action.Ground.Feedback.QUEUED
    mapped_robot.wait_for_diagnostics()
    assert not mapped_robot.received["goal_pose"]


def test_the_action_aborts_with_an_empty_pose_unless_the_text_is_a_motion_command(
    mapped_robot, target_class, action_client
):
    answers = []
    for template in ("where is the {}?", "get off the {}", "go to the {} if I call", "Thank you."):
        goal = send_goal(mapped_robot, action_client, template.format(target_class))
        status, result = get_result(mapped_robot, goal)
        assert (status, result.goal_pose) == (GoalStatus.STATUS_ABORTED, PoseStamped()), template
        assert not result.answer.should_move
        assert not mapped_robot.wait_for_result(goal.cancel_goal_async()).goals_canceling
        answers.append(result.answer)
    assert (answers[0].status, answers[0].has_goal, answers[-1].status) == ("found", True, "not_a_command")


def test_a_stop_aborts_a_queued_goal_and_an_unfetched_result(mapped_robot, order, action_client):
    finished_goal = send_goal(mapped_robot, action_client, order)
    fill_command_queue(mapped_robot)
    queued_goal = send_goal(mapped_robot, action_client, order)
    mapped_robot.command_publisher.publish(String(data="stop"))
    mapped_robot.wait_until(lambda: mapped_robot.received["cancel"], "the cancel")
    for goal in (finished_goal, queued_goal):
        status, result = get_result(mapped_robot, goal)
        assert (status, result.goal_pose) == (GoalStatus.STATUS_ABORTED, PoseStamped())


def test_a_queued_goal_can_be_canceled(mapped_robot, action_client):
    fill_command_queue(mapped_robot)
    goal = send_goal(mapped_robot, action_client, "the chair")
    assert len(mapped_robot.wait_for_result(goal.cancel_goal_async()).goals_canceling) == 1
    assert get_result(mapped_robot, goal)[0] == GoalStatus.STATUS_CANCELED


def test_the_action_can_be_remapped(robot):
    robot.start_node("-r", "~/ground_action:=/find")
    client = ActionClient(robot.node, action.Ground, "/find")
    robot.wait_until(client.server_is_ready, "the action")
    assert get_result(robot, send_goal(robot, client, "the chair"))[1].answer.status == "no_scene"
    client.destroy()
