"""A mock `NavigateToPose` server whose goal outcomes the test sets, and helpers for the other navigation inputs.

As a program, it serves the action in the namespace that its argument names, and exits once it has accepted a goal.
"""

import array
import sys
from typing import Any

import rclpy
from geometry_msgs.msg import PointStamped, TransformStamped
from groundcap_msgs.msg import Object
from groundcap_msgs.srv import Ground
from nav2_msgs.action import NavigateToPose
from nav_msgs.msg import OccupancyGrid
from rclpy.action import ActionServer, CancelResponse, GoalResponse
from robot import LATCHED, Robot
from tf2_msgs.msg import TFMessage

NO_VALID_PATH = 208
GRID_SIDE = 400
RESOLUTION = 0.1


class FakeNavigator:
    def __init__(self, robot: Robot, action: str = "navigate_to_pose") -> None:
        self.robot = robot
        self.goals: list[Any] = []
        self.accepts_goals = True
        self.outcomes: dict[bytes, str] = {}
        self.server = ActionServer(
            robot.node,
            NavigateToPose,
            action,
            self.build_result,
            goal_callback=lambda _: GoalResponse.ACCEPT if self.accepts_goals else GoalResponse.REJECT,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            handle_accepted_callback=self.goals.append,
        )

    def build_result(self, goal: Any) -> NavigateToPose.Result:
        outcome = self.outcomes[bytes(goal.goal_id.uuid)]
        getattr(goal, outcome)()
        return NavigateToPose.Result(error_code=NO_VALID_PATH if outcome == "abort" else 0)

    def wait_for_goal(self) -> Any:
        """Returns the oldest goal that has not been returned yet."""
        self.robot.wait_until(lambda: self.goals, "a goal")
        return self.goals.pop(0)

    def finish_goal(self, goal: Any, outcome: str) -> None:
        """Terminates `goal` with `outcome`, which is `succeed`, `abort` or `canceled`."""
        self.outcomes[bytes(goal.goal_id.uuid)] = outcome
        goal.execute()


def build_costmap(value: int) -> OccupancyGrid:
    """Returns a costmap around the map origin, with `value` in every cell."""
    grid = OccupancyGrid(data=array.array("b", [value]) * GRID_SIDE**2)
    grid.header.frame_id = "map"
    grid.info.resolution, grid.info.width, grid.info.height = RESOLUTION, GRID_SIDE, GRID_SIDE
    grid.info.origin.position.x = grid.info.origin.position.y = -GRID_SIDE * RESOLUTION / 2
    return grid


def publish_robot_position(robot: Robot, x: float, y: float) -> None:
    transform = TransformStamped(child_frame_id="base_link")
    transform.header.frame_id = "map"
    transform.transform.translation.x, transform.transform.translation.y = x, y
    robot.connect_publisher("tf_static", TFMessage, LATCHED).publish(TFMessage(transforms=[transform]))


def click_reachable_object(robot: Robot) -> Object:
    """Selects the largest reachable object by a clicked point, so that "go there" works with any model. Returns it."""
    publisher = robot.connect_publisher("clicked_point", PointStamped)
    objects = robot.wait_for_map().objects
    for item in sorted(objects, key=lambda item: -item.size.x * item.size.y * item.size.z):
        click = PointStamped(point=item.center)
        click.header.frame_id = "map"
        robot.received["reply"].clear()
        publisher.publish(click)
        robot.wait_for_reply("That is ")
        answer = robot.call_service("groundcap/ground", Ground, command="go there").answer
        if answer.should_move:
            return answer.candidates[0]
    raise RuntimeError(f"none of {len(objects)} objects has a goal:\n{robot.read_log()}")


if __name__ == "__main__":
    rclpy.init()
    with Robot(sys.argv[1]) as server_robot:
        FakeNavigator(server_robot).wait_for_goal()
        server_robot.spin_for(0.2)
    rclpy.shutdown()
