"""The schemas of responses, and of the requests that manage models.

Scoring requests are in `app.serving.schemas`, and training's are in `app.jobs.schemas`. The scoring
responses here only document the API, because `Scorer` writes their JSON itself.
"""

from typing import Any, Literal

from pydantic import Field

from app.errors import ErrorDetail
from app.jobs.schemas import BaselineWarning
from app.serving.schemas import RequestModel, Schema, VersionNumber


class UnknownCell(Schema):
    row: int | None = Field(description="Null for the context of /rank.")
    field: str
    value: Any = Field(description="Null when the field was absent.")


class Scored(Schema):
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


class Pair(Schema):
    fields: tuple[str, str]
    contribution: float


class Explained(Schema):
    prediction: float
    score: float = Field(description="The baseline plus the contributions.")
    baseline: float
    contributions: dict[str, float]
    pairs: list[Pair]


class Explanation(Scored, Explained):
    pass


class Explanations(Scored):
    explanations: list[Explained]


class Ranked(Schema):
    index: int
    prediction: float
    item: Any = Field(None, description="The item's id, when the catalogue was ranked.")


class Ranking(Scored):
    results: list[Ranked]


class Accepted(Schema):
    job_id: str
    status: Literal["queued"] = "queued"


class ErrorResponse(Schema):
    error: str = Field(description="What went wrong, and what to do about it.")
    code: str
    detail: list[ErrorDetail]
    request_id: str


class VersionChoice(RequestModel):
    version: VersionNumber | None = None


class VersionSummary(Schema):
    warning: BaselineWarning = None
    version: int
    created: str
    job_id: str | None
    task: str | None
    chosen: dict[str, Any] | None
    rows: int | None
    fingerprint: str | None
    metrics: dict[str, Any] | None


class ModelSummary(Schema):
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
