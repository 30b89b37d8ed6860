"""Gibbs sweeps and whole default runs on real data, beside myFM."""

import json
import sys
from collections.abc import Iterator

from benchmarks.accuracy import load_cases
from benchmarks.harness import Bench, peer_command, race, time_epochs, timed

SWEEPS = 30
USER_SIDE = ["age", "gender", "occupation", "zip_code"]
# Both tools get one feature for each value, so that a sweep is the same work.
MOVIELENS = {
    "ids": {"drop": ["timestamp", *USER_SIDE, "release_year", "genres"]},
    "side fields": {
        "drop": ["timestamp"],
        "categorical": ["user_id", "item_id", *USER_SIDE, "release_year"],
        "multi": ["genres"],
    },
}
BLOCKS = [["user_id", *USER_SIDE], ["item_id", "release_year", "genres"]]


def gibbs_sweep(bench: Bench) -> Iterator[str]:
    """A Gibbs sweep on MovieLens-100K, at ranks 16 and 32. Needs --movielens."""
    if not bench.movielens:
        print("Skipped gibbs-sweep: it needs --movielens.", file=sys.stderr)
        return
    for name, columns in MOVIELENS.items():
        options = {"target": "rating", "categorical": ["user_id", "item_id"], **columns}
        peers = {"myFM": []} | ({} if name == "ids" else {"myFM with relation blocks": BLOCKS})
        for rank in (16, 32):
            fit = {"model": "fm", "solver": "gibbs", "rank": rank, "epochs": SWEEPS}
            ours, _ = time_epochs(bench.movielens, **options, **fit, validation=0, threads=1)
            for peer, blocks in peers.items():
                settings = {"options": options, "rank": rank, "sweeps": SWEEPS, "blocks": blocks}
                run = timed(peer_command("run_myfm.py", train=bench.movielens, **settings))
                path = f"Gibbs sweep, rank {rank}, MovieLens-100K, {name}"
                yield race(path, ours, peer, json.loads(run.output))


def train_cases(bench: Bench) -> Iterator[str]:
    """`fm train` on defaults against myFM at rank 10 for 200 sweeps. Needs --cases."""
    if not bench.cases:
        print("Skipped train-cases: it needs --cases.", file=sys.stderr)
        return
    for case in load_cases(bench.cases):
        ours = bench.fm("train", case.train, **case.options, name="case")
        settings = {"options": case.options, "rank": 10, "sweeps": 200, "blocks": []}
        theirs = timed(peer_command("run_myfm.py", train=case.train, **settings))
        yield race(f"`fm train` on defaults, {case.name}", ours.seconds, "myFM", theirs.seconds)
