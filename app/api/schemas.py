"""Requests and responses. Rows are checked apart, by the schema of the version that scores them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, model_validator
from pydantic.json_schema import WithJsonSchema

from fm_core.options import ModelName, Options

ROW_TITLE = "Row"  # app.openapi fills in the fields wherever a schema has this title
Row = Annotated[Any, WithJsonSchema({"title": ROW_TITLE, "type": "object"})]
Version = Annotated[StrictInt, Field(ge=1, lt=2**31)]
BaselineWarning = Annotated[
    str | None,
    Field(description="Set if the model lost to a constant, or to the most popular items."),
]


class RequestModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)


class ScoringRequest(RequestModel):
    model: ModelName | None = Field(None, description="`default`, else the only one, if omitted.")
    version: Version | None = Field(None, description="The serving version if omitted.")
    unknown: Literal["reject", "fallback"] = Field(
        "reject", description="What to do with unseen values and absent fields."
    )


class RowsRequest(ScoringRequest):
    features: Row = Field(None, description="One row.")
    instances: list[Row] | None = Field(None, description="Many rows.")

    @model_validator(mode="after")
    def _one_or_many(self) -> Self:
        if (self.features is None) == (self.instances is None):
            raise ValueError("Send either `features`, one row, or `instances`, a list of rows.")
        return self

    @property
    def rows(self) -> list[Any]:
        return [self.features] if self.instances is None else self.instances


class PredictRequest(RowsRequest):
    interval: float | None = Field(None, gt=0, lt=1, description="A level such as 0.9.")


class ExplainRequest(RowsRequest):
    pairs: StrictInt = Field(5, ge=0, le=1000, description="How many pairs of fields to list.")


class RankRequest(ScoringRequest):
    context: dict[str, Any] = Field({}, description="The fields that all candidates share.")
    candidates: list[Annotated[Any, WithJsonSchema({"type": "object"})]] | None = Field(
        None, description="The model's catalogue if omitted."
    )
    top: StrictInt = Field(10, ge=1, lt=2**31)
    exclude: list[StrictStr | StrictInt | float] = Field(
        [], fail_fast=True, description="Catalogue items to leave out."
    )


class ResponseModel(BaseModel):
    model_config = ConfigDict(defer_build=True)


class UnknownCell(ResponseModel):
    row: int | None = Field(description="Null for the context of /rank.")
    field: str
    value: Any = Field(description="Null when the field was absent.")


class Scored(ResponseModel):
    model: str
    version: int
    unknown: list[UnknownCell] = Field([], description="The cells that a fallback scored.")
    unknown_count: int = Field(0, description="Their number, also when the list is cut short.")


class Prediction(Scored):
    prediction: float
    interval: tuple[float, float] | None = None


class Predictions(Scored):
    predictions: list[float]
    intervals: list[tuple[float, float]] | None = None


class Pair(ResponseModel):
    fields: tuple[str, str]
    contribution: float


class Explained(ResponseModel):
    prediction: float
    score: float = Field(description="The baseline plus the contributions.")
    baseline: float
    contributions: dict[str, float]
    pairs: list[Pair]


class Explanation(Scored, Explained):
    pass


class Explanations(Scored):
    explanations: list[Explained]


class Ranked(ResponseModel):
    index: int
    prediction: float
    item: Any = Field(None, description="The item's id, when the catalogue was ranked.")


class Ranking(Scored):
    results: list[Ranked]


class TrainOptions(Options):
    """How to train. Whatever is omitted is chosen from the data."""

    base: Annotated[str, Field(max_length=80)] | None = Field(
        None, description="`NAME` or `NAME:VERSION`: continue that model on the new rows."
    )
    # Replaces the address of a scheduler, which a request must never choose.
    cluster: bool = Field(True, description="False trains here although FM_CLUSTER is set.")  # type: ignore[assignment]


class TrainRequest(TrainOptions):
    rows: list[Annotated[Any, WithJsonSchema({"type": "object"})]] | None = None
    path: Annotated[str, Field(max_length=4096)] | None = Field(
        None, description="A file or a glob inside FM_DATA_DIR."
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.rows is None) == (self.path is None):
            raise ValueError("Send either `rows` or `path`, or upload a `file`.")
        return self


class Accepted(ResponseModel):
    job_id: str
    status: Literal["queued"] = "queued"


class VersionChoice(RequestModel):
    version: Version | None = None


class VersionSummary(ResponseModel):
    warning: BaselineWarning = None
    version: int
    created: str
    job_id: str | None
    task: str | None
    chosen: dict[str, Any] | None
    rows: int | None
    fingerprint: str | None
    metrics: dict[str, Any] | None


class ModelSummary(ResponseModel):
    name: str
    serving: int | None
    pinned: bool
    versions: list[VersionSummary]


class ModelDetails(ModelSummary):
    warning: BaselineWarning = None
    version: int = Field(description="The version that the report describes.")
    report: dict[str, Any]


class ImportOptions(RequestModel):
    """What xLearn's and libFM's text models do not record."""

    task: Literal["regression", "binary"] | None = None
    normalised: bool | None = Field(None, description="Whether xLearn normalised the rows.")
    link: Literal["logistic", "probit"] | None = Field(None, description="libFM's link.")
    promote: bool = True
