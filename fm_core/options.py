"""The training options, defined once for HTTP, the command line and Python."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError, model_validator

from fm_core.errors import OptionError, did_you_mean, quoted
from fm_core.solver_names import ONLINE_SOLVERS, Solver

Task = Literal["regression", "binary", "ranking"]
ModelKind = Literal["linear", "poly2", "fm", "ffm", "fwfm"]
SplitKind = Literal["auto", "random", "time", "group"]
ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")]

DEFAULT_NAME = "default"
TYPE_OPTIONS = ("categorical", "numeric", "multi", "text", "vector")
"""The options that declare the types of columns."""


def _option(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


def check_encoding(name: str) -> None:
    """Raise OptionError unless Python knows a text encoding of that name."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise OptionError(
            f"There is no encoding {quoted(name)}. Use a name such as utf-8, cp1252, cp932 or gbk."
        ) from None


class Options(BaseModel):
    """How to train. Whatever is omitted is chosen from the data."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    target: str | None = _option(None, "The column to predict.")
    name: ModelName = _option(DEFAULT_NAME, "The model's name.")
    task: Task | None = _option(None, "Inferred from the target when that is clear.")
    positive: str | bool | int | float | None = _option(None, "The label that means yes.")
    weight: str | None = _option(None, "A column of row weights.")
    trials: str | None = _option(None, "A column of attempts, if the target counts successes.")

    drop: list[str] = _option([], "Columns to ignore.")
    categorical: list[str] = _option([], "Columns whose values are categories.")
    numeric: list[str] = _option([], "Columns whose values are numbers.")
    multi: list[str] = _option([], "Columns whose cells are lists, or text joined by |.")
    text: list[str] = _option([], "Columns of free text, learned from their words.")
    vector: list[str] = _option([], "Columns whose cells are lists of numbers of one length.")
    open: list[str] = _option([], "Categorical fields that accept unseen values.")
    numeric_encoding: Literal["spline", "linear"] = _option("spline", "How numbers enter.")
    min_count: int | None = _option(None, "Rarer values share their field's fallback.", ge=1)
    decimal: Literal[".", ","] | None = _option(None, "The decimal mark, if it is ambiguous.")
    day_first: bool | None = _option(None, "Whether 01/02/2024 is 1 February, if ambiguous.")
    encoding: str | None = _option(None, "A text file's encoding, where it cannot be told.")

    model: ModelKind | Literal["auto"] = _option("auto", "The form of the score.")
    loss: str = _option(
        "auto", "What to minimise: squared, logistic, poisson or tweedie.", max_length=64
    )
    solver: Solver | Literal["auto"] = _option("auto", "How the weights are found.")
    rank: int | None = _option(None, "Factors for each feature.", ge=1, le=1024)
    epochs: int | None = _option(None, "Passes, sweeps or gradient steps.", ge=1, le=1_000_000)
    learning_rate: float | None = _option(None, "The step size.", gt=0, le=1e12)
    l2: float | None = _option(None, "The penalty on squared weights.", ge=0, le=1e12)
    l1: float | None = _option(None, "The penalty that makes ftrl sparse.", ge=0, le=1e12)
    validation: float | None = _option(None, "The share of rows held out.", ge=0, le=0.9)
    split: SplitKind = _option("auto", "How the validation rows are chosen.")
    time: str | None = _option(None, "The column that says when a row happened.")
    group: str | None = _option(None, "A column whose rows stay on one side of the split.")
    compact: bool = _option(True, "Store one FM in place of the draws of Gibbs sampling.")
    keep_rows: bool = _option(True, "Store encoded rows in the model, for updates and if_better.")
    clip: bool | None = _option(None, "Keep predictions in the target's range, as for ratings.")
    negative_rate: float = _option(1.0, "The share of negatives that the rows kept.", gt=0, le=1)

    item_field: str | None = _option(None, "The field whose values form a catalogue to rank.")
    item_features: list[str] = _option([], "Fields that describe the item.")

    threads: int | None = _option(None, "All usable cores when omitted.", ge=1, le=256)
    seed: int = _option(0, "Fixes every random choice.", ge=0, lt=2**32)
    memory: ByteSize | None = _option(None, "A memory budget such as 1GB.")
    cluster: str | None = _option(None, "The address of a Dask scheduler.")
    promote: Literal["always", "never", "if_better"] = _option(
        "always", "When the new version starts to serve."
    )

    @model_validator(mode="before")
    @classmethod
    def _task_of_loss(cls, given: Any) -> Any:
        """A loss that is named decides the task."""
        name = given.get("loss", "auto") if isinstance(given, dict) else "auto"
        if name == "auto" or not isinstance(name, str):
            return given
        from fm_core.losses import Loss

        loss = Loss.named(name)
        if not loss.solvers:
            raise OptionError(f"Loss {name} serves imported models, and no solver fits it.")
        if given.get("task") not in (None, loss.task):
            raise OptionError(f"Loss {name} is for task {loss.task}. Omit one of the two.")
        return given | {"task": loss.task}

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.encoding is not None:
            check_encoding(self.encoding)
        if "auto" not in (self.model, self.solver):
            from fm_core.models import ModelSpec  # Most commands do without its Numba.

            if self.solver not in (solvers := ModelSpec.by_name[self.model].solvers):
                works = ", ".join(solvers)
                raise OptionError(f"Solver {self.solver} cannot train {self.model}. Use {works}.")
        if self.l1 and self.solver not in ("auto", "ftrl"):
            raise OptionError(f"Solver {self.solver} has no l1 penalty. Use ftrl.")
        if self.solver == "gibbs" and self.l2 is not None:
            raise OptionError("Solver gibbs learns its own penalties. Use als to set l2.")
        if self.solver in ("gibbs", "als", "closed_form") and self.learning_rate:
            raise OptionError(f"Solver {self.solver} has no learning rate. Use adagrad.")
        if self.item_features and not self.item_field:
            raise OptionError("item_features needs item_field.")
        if self.promote == "if_better" and self.validation == 0:
            raise OptionError("promote=if_better needs held-out rows. Omit validation.")
        if self.split == "group" and not self.group:
            raise OptionError("split=group needs group, the column whose rows stay together.")
        if self.trials and self.task not in (None, "binary"):
            raise OptionError("trials makes the target a count of successes. Omit task and loss.")
        for option in ("time", "group", "trials"):
            if self.target and getattr(self, option) == self.target:
                raise OptionError(
                    f"Column {quoted(self.target)} cannot be both target and {option}."
                )
        if self.task == "ranking":
            self._check_ranking()
        declared = [name for names in self.declared_types().values() for name in set(names)]
        if twice := {name for name in declared if declared.count(name) > 1}:
            raise OptionError(f"Column {min(twice)!r} is given two types.")
        return self

    def _check_ranking(self) -> None:
        if not self.item_field:
            raise OptionError("Task ranking needs item_field, the column of items to rank.")
        if self.target:
            raise OptionError("Task ranking takes every row as positive. Omit target.")
        if self.model not in ("auto", "fm") or self.solver not in ("auto", *ONLINE_SOLVERS):
            raise OptionError("Task ranking trains model fm with adagrad, ftrl or sgd.")

    def check_validation_data(self) -> None:
        """Raise OptionError unless the user's own validation rows may be given beside these."""
        if self.split != "auto" or self.validation is not None:
            raise OptionError("validation_data replaces the split. Omit split and validation.")

    def declared_types(self) -> dict[str, list[str]]:
        return {option: getattr(self, option) for option in TYPE_OPTIONS}


def parse_options(given: dict[str, Any]) -> Options:
    """Options from keywords, or an OptionError that names each bad one."""
    try:
        return Options(**given)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = str(problem["loc"][0]) if problem["loc"] else ""
            if problem["type"] == "extra_forbidden":
                problems.append(f"No option {name!r}.{did_you_mean(name, Options.model_fields)}")
            else:
                problems.append(
                    f"{name}: {problem['msg']}." if name else str(problem["ctx"]["error"])
                )
        raise OptionError(" ".join(problems)) from None
