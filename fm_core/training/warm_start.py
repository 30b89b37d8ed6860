"""The options of an update, which continues a base model on new rows."""

from typing import Any

from fm_core.encoding.encoder import Encoder
from fm_core.encoding.parsing.cells import to_text
from fm_core.encoding.parsing.column_names import match_names, require_columns
from fm_core.encoding.target import Target
from fm_core.errors import DataError, OptionError, quoted
from fm_core.options import TYPE_OPTIONS, Options, parse_options
from fm_core.predictor import Predictor
from fm_core.solver_names import ONLINE_SOLVERS, SWEEP_SOLVERS

_NOT_INHERITED = {
    "name",
    "promote",
    "threads",
    "memory",
    "cluster",
    "validation",
    "epochs",
    "encoding",
}
_FIXED = (
    "model",
    "solver",
    "rank",
    "task",
    "target",
    "item_field",
    "numeric_encoding",
    "clip",
    "loss",
    "compact",
)
_FIELD_OPTIONS = (*TYPE_OPTIONS, "open")
_RETRAIN = "To change it, train on all the rows."


def update_options(base: Predictor, options: Options) -> Options:
    """Whatever `options` leaves out is as the base had it. What cannot change is refused."""
    before = _options_of(base)
    given = {
        name: value
        for name, value in options.model_dump(exclude_unset=True).items()
        if value not in (None, []) and not (name in ("model", "solver", "loss") and value == "auto")
    }
    # ALS stores its penalty inside each weight's precision, where a new one would not reach.
    fixed = (*_FIXED, "l2") if before["solver"] == "als" else _FIXED
    for name in fixed:
        if name in given and not _is_same(given.pop(name), before[name]):
            raise OptionError(
                f"An update keeps the base's {name}, which is {quoted(before[name])}. {_RETRAIN}"
            )
    if "positive" in given:
        _check_positive(base.encoder.target, given.pop("positive"))
    _check_columns(base.encoder, options)
    for name in {"multi", "vector", "open"} & given.keys():  # These add to the base's.
        given[name] = list(dict.fromkeys([*before[name], *given[name]]))
    # Only the update's own options count as set, so that a solver can tell them from the base's.
    return Options.model_construct(set(given), **dict(parse_options(before | given)))


def _options_of(base: Predictor) -> dict[str, Any]:
    """The options that describe the base as it is, with what training inferred or chose."""
    chosen, target = base.report.get("chosen", {}), base.encoder.target
    if chosen.get("solver") not in (*ONLINE_SOLVERS, *SWEEP_SOLVERS):
        origin = f"Solver {chosen['solver']}" if "solver" in chosen else "An imported model"
        raise OptionError(f"{origin} keeps no state to continue from. Train on all the rows.")
    before = {k: v for k, v in base.report["options"].items() if k not in _NOT_INHERITED}
    before.setdefault("compact", True)  # Release 0.1.0 had no such option.
    before |= {name: chosen.get(name) for name in ("model", "solver", "learning_rate")}
    before |= {"rank": chosen["rank"] or None, "task": target.task, "target": target.column}
    before |= {"loss": "auto", "positive": target.positive, "clip": target.bounds is not None}
    if chosen["solver"] == "gibbs":
        before["compact"] = base.parameters.is_compact
    if target.task != "ranking":  # A ranking model's l2 is only where its schedule ended.
        before |= {"l2": chosen.get("l2"), "loss": base.loss.name}
    # The encoder remembers the kinds of its fields, and the new rows may lack dropped columns.
    vectors = [field.name for field in base.encoder.fields if field.option == "vector"]
    return before | {"drop": [], "categorical": [], "numeric": [], "text": [], "vector": vectors}


def _is_same(given: Any, before: Any) -> bool:
    if isinstance(given, str) and isinstance(before, str):
        return bool(match_names([given], [before]))
    return given == before


def _check_positive(target: Target, label: Any) -> None:
    if target.task != "binary":
        raise OptionError(f"Task {target.task} has no positive label. Omit positive.")
    try:
        is_same = target.is_positive(to_text(label))
    except DataError:
        is_same = False
    if not is_same:
        raise OptionError(
            f"An update keeps the base's positive label, which is {quoted(target.positive)}. "
            f"{_RETRAIN}"
        )


def _check_columns(encoder: Encoder, options: Options) -> None:
    """The options that name columns must agree with the base's fields."""
    weight = [options.weight] if options.weight else []
    if match_names(weight, [encoder.target.column or ""]):
        raise OptionError(f"Column {quoted(weight[0])} cannot be both the target and the weight.")
    if encoder.sparse:
        for option in (*_FIELD_OPTIONS, "drop"):
            if getattr(options, option):
                raise OptionError(f"{option} names columns, but libsvm and libffm rows have none.")
        return
    fields = {field.name: field for field in encoder.fields}
    for option, names in {"drop": options.drop, "weight": weight}.items():
        for name in match_names(names, fields).values():
            raise OptionError(
                f"{option} names {quoted(name)}, which an update keeps as a field. {_RETRAIN}"
            )
    for option in _FIELD_OPTIONS:
        names = getattr(options, option)
        unused = match_names(names, [*options.drop, *weight, encoder.target.column or ""])
        for name in require_columns(option, [n for n in names if n not in unused], fields):
            can_be_open = fields[name].open or fields[name].has_vocabulary
            if not (can_be_open if option == "open" else fields[name].option == option):
                raise OptionError(
                    f"{option} names {quoted(name)}, which an update keeps as a "
                    f"{fields[name].kind} field. {_RETRAIN}"
                )
