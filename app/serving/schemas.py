"""The base classes of schemas, and the bodies of scoring requests.

The rows in a body are validated later, by `app.serving.row_schema`.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, StrictStr, model_validator
from pydantic.json_schema import WithJsonSchema

from fm_core.options import ModelName

ROW_TITLE = "Row"
"""`app.api.openapi` fills in the models' fields wherever a schema has this title."""
Row = Annotated[Any, WithJsonSchema({"title": ROW_TITLE, "type": "object"})]
AnyObject = Annotated[Any, WithJsonSchema({"type": "object"})]
VersionNumber = Annotated[StrictInt, Field(ge=1, lt=2**31)]


class Schema(BaseModel):
    """A Pydantic model that is built when first used, so that start-up need not wait for it."""

    model_config = ConfigDict(defer_build=True)


class RequestModel(Schema):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ScoringRequest(RequestModel):
    model: ModelName | None = Field(None, description="`default`, else the only one, if omitted.")
    version: VersionNumber | None = Field(None, description="The serving version if omitted.")
    unknown: Literal["reject", "fallback"] = Field(
        "reject", description="What to do with unseen values and absent fields."
    )


class RowsRequest(ScoringRequest):
    features: Row = Field(None, description="One row.")
    instances: list[Row] | None = Field(None, description="Many rows.")

    @model_validator(mode="after")
    def _require_one_form(self) -> Self:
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
    candidates: list[AnyObject] | None = Field(
        None, description="The model's catalogue if omitted."
    )
    top: StrictInt = Field(10, ge=1, lt=2**31)
    exclude: list[StrictStr | StrictInt | float] = Field(
        [], fail_fast=True, description="Catalogue items to leave out."
    )
