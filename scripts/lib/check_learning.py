"""Checks the metrics that the suite `learning` has written to the given directory against their bounds."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# A description, a value, and the bound that the value must exceed.
Check = tuple[str, float, float]


def read_reports(directory: Path, *names: str) -> list[Any]:
    return [json.loads((directory / f"{name}.json").read_text()) for name in names]


def list_gctr_checks(directory: Path, min_accuracy: float, min_cider: float, min_gain: float | None) -> Iterator[Check]:
    joint, scst, names = read_reports(directory, "joint", "scst", "names")
    before, after = (report["captions"]["at25"]["cider"] for report in (joint, scst))
    yield "Acc@0.25", scst["grounding"]["overall"]["acc25"], min_accuracy
    yield "CIDEr@0.25 after stage 2", before, min_cider
    yield "CIDEr@0.25 after stage 3", after, before
    if min_gain is not None:
        by_sentence, by_name = (report["grounding"]["look_alike"]["acc25"] for report in (scst, names))
        yield "the gain over class names among distractors", by_sentence - by_name, min_gain


def list_d3net_checks(directory: Path) -> Iterator[Check]:
    log = [json.loads(line) for line in (directory / "run/log.jsonl").read_text().splitlines()]
    for stage, term, min_decrease in [
        ("detector", "semantic", 0.2),
        ("speaker", "caption", 0.3),
        ("listener", "class", 0.3),
        ("listener", "location", 0.1),
    ]:
        losses = [line[term] for line in log if line["stage"] == stage and term in line]
        yield f"the relative decrease of the {stage}'s {term} loss", 1 - losses[-1] / losses[0], min_decrease
    validation, listener, joint = read_reports(directory, "validation", "listener", "joint")
    before, after = (report["matched_captions"]["at25"]["cider"] for report in (listener, joint))
    yield "the training CIDEr@0.25 after stage 4", after, before
    yield "mAP@0.25", validation["detection"]["map25"], 0.02
    yield "Acc@0.25", validation["grounding"]["overall"]["acc25"], 0.05


work = Path(sys.argv[1])
checks_by_run = {
    "scanrefer": list_gctr_checks(work / "scanrefer", min_accuracy=0.25, min_cider=0.2, min_gain=None),
    "nr3d": list_gctr_checks(work / "nr3d", min_accuracy=0.6, min_cider=0.4, min_gain=0.15),
    "d3net": list_d3net_checks(work / "d3net"),
}
results = [(run, *check) for run, checks in checks_by_run.items() for check in checks]
for run, name, value, bound in results:
    print("ok" if value > bound else "FAILED", f"{run}: {name} is {value:.3f}, and must exceed {bound:.3f}")
sys.exit(not all(value > bound for _, _, value, bound in results))
