"""Test scores of the defaults on a folder of cases, as a Markdown table.

The folder's cases.json lists each case's name, folder, metric and options, and may give its
`set`, the `peers`' scores and one to `reach`. A case's folder holds train.csv.gz and test.csv.gz.
"""

import argparse
import json
import statistics
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fm_core
from benchmarks.harness import line
from fm_core.errors import DataWarning


@dataclass(frozen=True)
class Case:
    name: str
    train: Path
    test: Path
    metric: str
    options: dict[str, Any]
    others: dict[str, Any]


def load_cases(folder: Path) -> list[Case]:
    return [
        Case(
            case["name"],
            folder / case["folder"] / "train.csv.gz",
            folder / case["folder"] / "test.csv.gz",
            case["metric"],
            case["options"],
            case,
        )
        for case in json.loads((folder / "cases.json").read_text())
    ]


def score(case: Case, seeds: int) -> str:
    scores, seconds = [], []
    for seed in range(seeds):
        model = fm_core.train(case.train, **case.options, seed=seed)
        scores.append(model.evaluate(case.test)[case.metric])
        seconds.append(model.report["seconds"])
    mean, reach = statistics.mean(scores), case.others.get("reach")
    return line(
        case.name,
        case.metric,
        f"{mean:.4g} ({min(scores):.4g} to {max(scores):.4g})",
        "" if reach is None else f"{reach}, {'met' if mean <= reach else 'MISSED'}",
        ", ".join(f"{peer} {theirs}" for peer, theirs in case.others.get("peers", {}).items()),
        f"{statistics.median(seconds):.1f} s",
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="CASE", help="or a set; all when omitted")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore", DataWarning)  # test rows hold unseen values
    columns = "Case", "Metric", "Ours", "Goal", "Peers", "Training"
    print(line(*columns), line(*["---"] * len(columns)), sep="\n")
    for case in load_cases(given.folder):
        if {case.name, case.others.get("set")} & {*given.names} or not given.names:
            print(score(case, given.seeds), flush=True)


if __name__ == "__main__":
    main()
