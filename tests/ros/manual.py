"""Reads the tables of docs/robot.md."""

import re

from robot import ROOT


def read_manual_table(heading: str) -> dict[str, str]:
    """Returns the first two cells, both in backticks, of each table row under `heading`."""
    section = (ROOT / "docs/robot.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    return dict(re.findall(r"^\| `([^`]+)` \| `([^`]+)` \|", section, re.MULTILINE))
