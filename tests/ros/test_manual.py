"""Compares the manual and the shell completions with the --help output of both programs."""

import re
import subprocess
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {
    "groundcap": ["command-line", "replay", "performance"],
    "groundcap-train": [
        "training",
        "generator",
        "datasets",
        "recipes",
        "evaluation",
        "d3net",
        "decoder",
        "performance",
    ],
}


@pytest.mark.parametrize("program", PAGES)
def test_the_manual_and_the_completions_have_every_command_and_option(program):
    def run_program(*arguments):
        return subprocess.check_output([program, *arguments], text=True)

    manual = "".join((DOCS / f"{page}.md").read_text() for page in PAGES[program])
    script = run_program("completions", "bash")
    commands = set(re.findall(r"^  ([a-z]+)  ", run_program("--help"), re.MULTILINE)) - {"help"}
    assert "bench" in commands
    assert [command for command in commands if f"`{program} {command}" not in manual] == []
    options = {option for command in commands for option in re.findall(r"--[a-z0-9-]+", run_program(command, "--help"))}
    assert [option for option in options - {"--help"} if option not in manual or option not in script] == []
    assert "auto cpu cuda" in script
