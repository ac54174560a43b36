"""Prints the licence files of the crates that the programs are built from, each text once."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

cargo = sys.argv[1]
tree = ["tree", "--locked", "--edges=normal", "--prefix=none", "--package=groundcap", "--package=groundcap-train"]
used = {tuple(line.split()[:2]) for line in subprocess.check_output([cargo, *tree], text=True).splitlines()}
packages = json.loads(subprocess.check_output([cargo, "metadata", "--locked", "--format-version=1"]))["packages"]
users: defaultdict[str, list[str]] = defaultdict(list)
for package in packages:
    if package["source"] and (package["name"], f"v{package['version']}") in used:
        files = sorted(path for path in Path(package["manifest_path"]).parent.iterdir() if path.is_file())
        notices = [path for path in files if path.name.upper().startswith(("LICEN", "COPYING", "NOTICE"))]
        for text in [path.read_text(errors="replace") for path in notices] or [f"Licence: {package['license']}"]:
            users[text.strip()].append(f"{package['name']} {package['version']}")
for text, crates in users.items():
    print(f"\n==== {', '.join(crates)}\n\n{text}")
