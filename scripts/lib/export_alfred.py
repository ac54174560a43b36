#!/usr/bin/env python3
"""Prints ALFRED's navigation sentences as `sentence<TAB>head noun` lines, for the decoder stage's `task.sentences`.

ALFRED (Shridhar et al., 2020; MIT) is at https://github.com/askforalfred/alfred. The head noun is the word that names
the planner's destination. Only the training split is read.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path

# Synonyms of each destination that are not a suffix of its ALFRED name.
SYNONYMS = {
    "countertop": ["counter", "island"],
    "sinkbasin": ["sink"],
    "bathtubbasin": ["bathtub", "tub"],
    "fridge": ["refrigerator"],
    "garbagecan": ["bin", "trashcan"],
    "sofa": ["couch"],
    "stoveburner": ["stove", "oven"],
    "sidetable": ["nightstand"],
    "shelf": ["shelves", "bookshelf"],
    "cabinet": ["cupboard"],
}
# A destination name that follows one of these relation words is an anchor, not the head noun.
RELATIONS = {"of", "next", "near", "by", "from", "on", "under", "above", "behind", "between", "beside", "with", "in"}
RELATION_WINDOW = 4


def find_head_noun(sentence: str, destination: str) -> str | None:
    words = re.findall(r"[a-z]+", sentence.lower())
    for index, word in enumerate(words):
        if word in SYNONYMS.get(destination, []) or (len(word) > 2 and destination.endswith(word)):
            is_modifier = words[index + 1 : index + 2] == ["top"]
            is_anchor = not RELATIONS.isdisjoint(words[max(index - RELATION_WINDOW, 0) : index])
            return None if is_modifier or is_anchor else word
    return None


def iter_steps(directory: Path) -> Iterator[tuple[str, str]]:
    """Yields each navigation sentence with its destination."""
    for path in sorted(directory.glob("*/*/traj_data.json")):
        trajectory = json.loads(path.read_text(encoding="utf-8"))
        actions = [step["discrete_action"] for step in trajectory["plan"]["high_pddl"]]
        for annotation in trajectory["turk_annotations"]["anns"]:
            for action, sentence in zip(actions, annotation["high_descs"], strict=False):
                if action["action"] == "GotoLocation":
                    yield " ".join(sentence.split()), action["args"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a clone of the ALFRED repository")
    directory = parser.parse_args().checkout / "data/json_2.1.0/train"
    heads = {sentence: find_head_noun(sentence, destination) for sentence, destination in iter_steps(directory)}
    if not heads:
        parser.error(f"{directory} has no traj_data.json files")
    for sentence, head in heads.items():
        if head:
            print(f"{sentence}\t{head}")


if __name__ == "__main__":
    main()
