"""`ros2 launch FILE [NAME:=VALUE]...` for the wheels, which lack it. It runs only the groundcap node.

It interprets the XML tags that our launch files and the tests' parent files use, with launch's scoping rules: a group
has its own variables, and an include has not.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import yaml

INNERMOST_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")


def substitute_text(text: str, variables: dict[str, str]) -> str:
    def evaluate_match(match: re.Match[str]) -> str:
        match shlex.split(match[1]):
            case ["var", name]:
                return variables[name]
            case ["find-pkg-share", "groundcap"]:
                return str(Path(__file__).parents[2])
            case ["equals", left, right]:
                return str(left == right).lower()
            case ["if", condition, if_value, else_value]:
                return if_value if condition == "true" else else_value
        raise ValueError(f"unsupported substitution {match[0]}")

    while INNERMOST_SUBSTITUTION.search(text):
        text = INNERMOST_SUBSTITUTION.sub(evaluate_match, text)
    return text


def get_attributes(element: ElementTree.Element, variables: dict[str, str]) -> dict[str, str]:
    return {key: substitute_text(value, variables) for key, value in element.items()}


def join_namespace(variables: dict[str, str], namespace: str) -> str:
    return str(PurePosixPath(variables.get("ros_namespace", "/"), namespace))


def build_command(node: ElementTree.Element, variables: dict[str, str]) -> list[str]:
    attributes = get_attributes(node, variables)
    namespace = join_namespace(variables, attributes.get("namespace", ""))
    command = [
        attributes["exec"],
        "--ros-args",
        "-r",
        f"__ns:={namespace}",
        *variables.get("global_params", "").split(),
    ]
    for index, child in enumerate(node):
        values = get_attributes(child, variables)
        if child.tag == "remap":
            command += ["-r", f"{values['from']}:={values['to']}"]
        elif "from" in values:
            command += ["--params-file", values["from"]]
        else:
            key = str(PurePosixPath(namespace, attributes["name"])) if "name" in attributes else "/**"
            value = yaml.safe_load(values["value"]) if values["value"] else ""
            path = Path(os.environ["ROS_LOG_DIR"], f"parameter-{index}.yaml")
            path.write_text(yaml.dump({key: {"ros__parameters": {values["name"]: value}}}))
            command += ["--params-file", str(path)]
    return command


def visit_children(parent: ElementTree.Element, variables: dict[str, str]) -> Iterator[list[str]]:
    """Yields the command of each node whose condition holds."""
    for element in parent:
        attributes = get_attributes(element, variables)
        if attributes.get("if", "true") != "true":
            continue
        match element.tag:
            case "arg" if "default" in attributes:
                variables.setdefault(attributes["name"], attributes["default"])
            case "arg" | "let":
                variables[attributes["name"]] = attributes["value"]
            case "group":
                yield from visit_children(element, dict(variables))
            case "include":
                yield from visit_children(element, variables)
                yield from visit_children(ElementTree.parse(attributes["file"]).getroot(), variables)
            case "push_ros_namespace":
                variables["ros_namespace"] = join_namespace(variables, attributes["namespace"])
            case "set_parameter":
                assignment = f" -p {attributes['name']}:={attributes['value']}"
                variables["global_params"] = variables.get("global_params", "") + assignment
            case "log":
                print(attributes["message"], flush=True)
            case "node":
                yield build_command(element, variables)
            case tag:
                raise ValueError(f"unsupported tag <{tag}>")


if __name__ == "__main__":
    launch_arguments = dict(argument.split(":=", 1) for argument in sys.argv[2:])
    (node_command,) = visit_children(ElementTree.parse(sys.argv[1]).getroot(), launch_arguments)
    os.execvp(node_command[0], node_command)
