"""A test peer that starts the node in a subprocess and communicates with it through rclpy."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseStamped
from groundcap_msgs.msg import Answer, ObjectArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import GetParameters, ListParameters, SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter, parameter_value_to_python
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Empty, String
from vision_msgs.msg import Detection3DArray
from visualization_msgs.msg import MarkerArray

T = TypeVar("T")

ROOT = Path(__file__).parents[2]
# Set by `scripts/test cuda`, whose emulated GPU is much slower than the CPU backend.
IS_CUDA_BUILD = os.environ.get("GROUNDCAP_TEST_DEVICE") == "cuda"
TIMEOUT_SECONDS = 1200.0 if IS_CUDA_BUILD else 120.0
RELIABLE = QoSProfile(depth=1000)
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
BEST_EFFORT = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)

OUTPUTS = {
    "groundcap/answer": (Answer, RELIABLE),
    "groundcap/reply": (String, RELIABLE),
    "groundcap/markers": (MarkerArray, LATCHED),
    "groundcap/objects": (ObjectArray, LATCHED),
    "groundcap/detections": (Detection3DArray, LATCHED),
    "groundcap/goal_pose": (PoseStamped, RELIABLE),
    "groundcap/cancel": (Empty, RELIABLE),
    "/diagnostics": (DiagnosticArray, RELIABLE),
}


class Robot:
    """A ROS node that records all that groundcap publishes in `namespace`. Use it in a `with` block."""

    def __init__(self, namespace: str = "/") -> None:
        self.node = rclpy.create_node("robot", namespace=namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.process: subprocess.Popen[bytes] | None = None
        self.log_directory = tempfile.TemporaryDirectory()
        self.log_path = Path(self.log_directory.name, "log")
        self.log_path.touch()
        self.clients: dict[str, Any] = {}
        self.command_publisher = self.node.create_publisher(String, "command", RELIABLE)
        self.received = {Path(topic).name: self.record_topic(topic, *options) for topic, options in OUTPUTS.items()}

    def __enter__(self) -> "Robot":
        return self

    def __exit__(self, *_: object) -> None:
        if self.process and self.process.poll() is None:
            self.stop_node()
        self.executor.shutdown()
        self.node.destroy_node()
        self.log_directory.cleanup()

    def record_topic(self, topic: str, message_type: type, qos: QoSProfile, raw: bool = False) -> list[Any]:
        """Returns a list to which each message of `topic` is appended."""
        messages: list[Any] = []
        self.node.create_subscription(message_type, topic, messages.append, qos, raw=raw)
        return messages

    def spawn_process(self, *command: str) -> "subprocess.Popen[bytes]":
        with self.log_path.open("w") as log:
            environment = os.environ | {"ROS_LOG_DIR": self.log_directory.name, "PYTHONUNBUFFERED": "1"}
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment)
        return self.process

    def spawn_node(self, *ros_arguments: str) -> "subprocess.Popen[bytes]":
        return self.spawn_process("groundcap_node", "--ros-args", *ros_arguments)

    def start_node(self, *ros_arguments: str) -> None:
        self.spawn_node(*ros_arguments)
        self.wait_for_node()

    def launch_node(self, launch_file: Path, *arguments: str) -> None:
        """Starts `launch_file` with `ros2 launch`, or with `launch_stand_in.py` where that is unavailable."""
        stand_in = [sys.executable, str(Path(__file__).with_name("launch_stand_in.py"))]
        # `ros2 launch` would run the installed build, not the CUDA build that scripts/test cuda puts on the path.
        use_ros2 = shutil.which("ros2") and not IS_CUDA_BUILD
        self.spawn_process(*(["ros2", "launch"] if use_ros2 else stand_in), str(launch_file), *arguments)
        self.wait_for_node()

    def wait_for_node(self) -> None:
        """Waits until discovery has matched the topics in both directions."""
        self.wait_until(self.command_publisher.get_subscription_count, "a subscriber of command")
        self.wait_until(lambda: self.received["diagnostics"], "diagnostics")

    def stop_node(self, signal_number: signal.Signals = signal.SIGINT) -> int:
        assert self.process
        self.process.send_signal(signal_number)
        try:
            return self.process.wait(10)
        finally:
            self.process.kill()
            self.process = None

    def read_log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], T | None], description: str) -> T:
        """Spins until `condition` returns a truthy value, and returns that value."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            if self.process and self.process.poll() is not None:
                raise RuntimeError(f"the node exited with status {self.process.returncode}:\n{self.read_log()}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out waiting for {description}. The node's log:\n{self.read_log()}")
            self.executor.spin_once(timeout_sec=0.02)
        return result

    def spin_for(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.wait_until(lambda: time.monotonic() > deadline, f"{seconds} s")

    def wait_for_result(self, future: Any) -> Any:
        self.wait_until(future.done, "a response")
        return future.result()

    def wait_for_log(self, text: str) -> None:
        self.wait_until(lambda: text in self.read_log(), f"{text!r} in the log")

    def wait_for_reply(self, text: str) -> None:
        self.wait_until(lambda: any(text in reply.data for reply in self.received["reply"]), f"the reply {text!r}")

    def wait_for_map(self, stamp_seconds: int = 1) -> ObjectArray:
        """Returns the objects of the map that was built from the cloud with this stamp."""
        maps = self.received["objects"]
        return self.wait_until(lambda: next((m for m in maps if m.header.stamp.sec == stamp_seconds), None), "a map")

    def connect_publisher(self, topic: str, message_type: type = PointCloud2, qos: QoSProfile = RELIABLE) -> Any:
        """Returns a publisher that the running node has subscribed to."""
        publisher = self.node.create_publisher(message_type, topic, qos)
        self.wait_until(publisher.get_subscription_count, f"a subscriber of {topic}")
        return publisher

    def call_service(self, name: str, service_type: Any, /, **fields: Any) -> Any:
        if name not in self.clients:
            self.clients[name] = self.node.create_client(service_type, name)
        client = self.clients[name]
        self.wait_until(client.service_is_ready, name)
        return self.wait_for_result(client.call_async(service_type.Request(**fields)))

    def send_commands(self, *commands: Any, publisher: Any = None) -> list[Answer]:
        """Publishes `commands` (text, messages or CDR bytes), by default on `command`, and returns their answers."""
        answers = self.received["answer"]
        start_index = len(answers)
        for command in commands:
            (publisher or self.command_publisher).publish(String(data=command) if isinstance(command, str) else command)
        self.wait_until(lambda: len(answers) >= start_index + len(commands), f"{len(commands)} answers")
        return answers[start_index:]

    def get_parameters(self) -> dict[str, Any]:
        names = self.call_service("groundcap/list_parameters", ListParameters).result.names
        values = self.call_service("groundcap/get_parameters", GetParameters, names=names).values
        return dict(zip(names, map(parameter_value_to_python, values), strict=True))

    def set_parameters(self, **values: Any) -> Any:
        """Sets the parameters in `values` atomically, and returns the result."""
        changes = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call_service(
            "groundcap/set_parameters_atomically", SetParametersAtomically, parameters=changes
        ).result

    def change_state(self, **transition: Any) -> bool:
        return bool(
            self.call_service("groundcap/change_state", ChangeState, transition=Transition(**transition)).success
        )

    def wait_for_diagnostics(self) -> dict[str, str]:
        """Returns the values of a diagnostics report created after this call, and so after all earlier outputs."""
        reports = self.received["diagnostics"]
        reports.clear()
        self.wait_until(lambda: len(reports) >= 2, "diagnostics")
        return {pair.key: pair.value for status in reports[-1].status for pair in status.values}
