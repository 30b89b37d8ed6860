"""The options of a job that continues a model, or challenges one."""

from fm_core.encoding.encoder import Encoder
from fm_core.errors import OptionError
from fm_core.options import ONLINE_SOLVERS, Options, parse_options
from fm_core.predictor import Predictor

_OF_ONE_RUN = {"name", "promote", "threads", "memory", "cluster", "validation", "epochs"}
_FIXED = ("model", "solver", "rank", "task", "target", "item_field")


def continued_options(base: Predictor, options: Options) -> Options:
    """Whatever `options` leaves out is as the base had it."""
    chosen = base.report.get("chosen", {})
    if chosen.get("solver") not in (*ONLINE_SOLVERS, "gibbs", "als"):
        origin = f"Solver {chosen['solver']}" if "solver" in chosen else "An imported model"
        raise OptionError(f"{origin} keeps no state to continue from. Train on all the rows.")
    target = base.encoder.target
    before = {k: v for k, v in base.report["options"].items() if k not in _OF_ONE_RUN}
    before |= {name: chosen.get(name) for name in ("model", "solver", "learning_rate", "l2", "l1")}
    before |= {"rank": chosen["rank"] or None, "task": target.task, "target": target.column}
    # The encoder remembers the kinds of its fields, and the new rows may lack dropped columns.
    before |= {"drop": [], "categorical": [], "numeric": []}
    if target.task == "ranking":
        before["l2"] = base.report["options"].get("l2")
    given = options.model_dump(exclude_defaults=True)
    if "negative_rate" in options.model_fields_set:
        given["negative_rate"] = options.negative_rate
    for name in _FIXED:
        if name in given and str(given[name]).casefold() != str(before.get(name)).casefold():
            raise OptionError(f"An update keeps the base's {name}, which is {before.get(name)!r}.")
    return parse_options(before | given)


def is_comparable(rival: Predictor, encoder: Encoder) -> bool:
    """Whether both predict the same thing."""

    def subject(of: Encoder) -> str:
        target = of.target
        return f"{target.column} {target.task} {target.positive} {of.sparse}".casefold()

    return subject(rival.encoder) == subject(encoder)
