"""What a caller sends to start a job, and what is stored and reported about it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from app.serving.schemas import AnyObject, Schema
from fm_core.options import Options

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
BaselineWarning = Annotated[
    str | None,
    Field(description="Set if the model lost to a constant, or to the most popular items."),
]


class TrainOptions(Options):
    """How to train. Whatever is omitted is chosen from the data."""

    base: Annotated[str, Field(max_length=80)] | None = Field(
        None, description="`NAME` or `NAME:VERSION`: continue that model on the new rows."
    )
    validation_data: Annotated[str, Field(max_length=4096)] | None = Field(
        None, description="Rows to validate on, in place of a split: a path inside FM_DATA_DIR."
    )
    cluster: bool = Field(True, description="False trains here although FM_CLUSTER is set.")  # type: ignore[assignment]
    """This replaces the engine's option, because a request must never choose an address."""


class TrainRequest(TrainOptions):
    rows: list[AnyObject] | None = None
    path: Annotated[str, Field(max_length=4096)] | None = Field(
        None, description="A file or a glob inside FM_DATA_DIR."
    )

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.rows is None) == (self.path is None):
            raise ValueError("Send either `rows` or `path`, or upload a `file`.")
        return self


class JobSpec(Schema):
    """What a job is to do."""

    options: dict[str, Any]
    base: tuple[str, int | None] | None = None
    source: Literal["rows", "upload", "path"]
    files: list[str] = Field(description="Inside FM_DATA_DIR for a path, else in the job's folder.")
    validation_path: str | None = Field(None, description="Validation rows inside FM_DATA_DIR.")
    validation_files: list[str] = Field([], description="Validation rows in the job's folder.")


class JobRecord(Schema):
    warning: BaselineWarning = None
    job_id: str
    status: JobStatus
    model: str
    version: int | None = None
    promoted: bool | None = None
    progress: dict[str, Any] | None = Field(None, description="Stage, done, total and loss.")
    metrics: dict[str, Any] | None = Field(None, description="On the held-out rows.")
    standard_errors: dict[str, Any] | None = Field(None, description="Of each metric.")
    split: dict[str, Any] | None = Field(None, description="Which rows were held out, and why.")
    baselines: dict[str, Any] | None = None
    task: str | None = None
    positive: Any = None
    rows: int | None = None
    chosen: dict[str, Any] | None = None
    fields: list[dict[str, Any]] | None = None
    challenge: dict[str, Any] | None = Field(None, description="The outcome of `if_better`.")
    notes: list[str] | None = None
    error: str | None = None
    work: JobSpec
    attempts: int
    cancelling: bool
    created: str
    started: str | None = None
    finished: str | None = None
