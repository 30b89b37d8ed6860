"""Measure each path beside its peer, and print a Markdown table. Above 1x, we are ahead."""

import argparse
import tempfile
import warnings
from pathlib import Path

from benchmarks import (
    against_modern_fm,
    against_myfm,
    against_xlearn,
    features,
    rich_fields,
    serving,
)
from benchmarks.harness import HEADER, WORK, Bench
from fm_core.errors import DataWarning

ROWS = {
    measure.__name__.replace("_", "-"): measure
    for measure in (
        against_xlearn.fm_epoch,
        against_xlearn.ffm_epoch,
        against_xlearn.train_csv,
        against_xlearn.train_libsvm,
        against_xlearn.predict_file,
        against_xlearn.defaults,
        against_myfm.gibbs_sweep,
        against_myfm.train_cases,
        against_modern_fm.predict_python,
        serving.serve_criteo,
        serving.serve_lists,
        serving.serve_dates,
        serving.serve_apart,
        serving.serve_routes,
        rich_fields.serve_text_and_vectors,
        serving.serve_one,
        serving.serve_hundred,
        serving.start_up,
        serving.worker_memory,
        features.features,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="rows:\n" + "\n".join(f"  {name:16}{row.__doc__}" for name, row in ROWS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="ROW", help="all rows when omitted")
    parser.add_argument("--rows", type=int, default=2_000_000, help="the size of the click log")
    parser.add_argument("--seconds", type=int, default=2, help="the length of each wrk run")
    parser.add_argument(
        "--movielens",
        type=Path,
        help="a CSV of rating, user_id, item_id, timestamp, age, gender, occupation, zip_code, "
        "release_year and genres (joined by |)",
    )
    parser.add_argument(
        "--cases", type=Path, help="a folder of cases, as benchmarks.accuracy reads"
    )
    given = parser.parse_args()
    if unknown := set(given.names) - set(ROWS):
        parser.error(f"no row {min(unknown)!r}; choose from {', '.join(ROWS)}")

    warnings.simplefilter("ignore", DataWarning)  # test rows hold unseen values
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        bench = Bench(given.rows, given.seconds, Path(home), given.movielens, given.cases)
        print(HEADER)
        for name in given.names or ROWS:
            for result in ROWS[name](bench):
                print(result, flush=True)


if __name__ == "__main__":
    main()
