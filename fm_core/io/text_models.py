"""Parse the text files in which xLearn and libFM save a model's weights.

A file has three sections: the bias, the linear weights and the factors. xLearn starts each line
with a key such as `i_3:` or `v_3_1:`, and libFM starts each section with a heading.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from fm_core.errors import DataError, quoted
from fm_core.io.text.blocks import TextFile, read_blocks
from fm_core.options import ModelKind

_BLOCK_BYTES = 8 << 20
_MAX_FACTOR_FIELDS, _MAX_RANK = 2**16 - 1, 1024
_BIAS, _LINEAR, _FACTORS = range(3)
_LIBFM_HEADINGS = {
    "#global bias W0": _BIAS,
    "#unary interactions Wj": _LINEAR,
    "#pairwise interactions Vj,f": _FACTORS,
}
_XLEARN_PREFIXES = {"bias": _BIAS, "i": _LINEAR, "v": _FACTORS}
_XLEARN_KEY = r"^(?<prefix>bias|i|v)(?:_(?<index>[0-9]{1,9}))?(?:_(?<field>[0-9]{1,9}))?:"


class TextModel(NamedTuple):
    """The weights in a text model, and the name of the tool that wrote it."""

    tool: str
    kind: ModelKind
    bias: float
    linear: np.ndarray
    """The linear weights, of shape (features,)."""
    factors: np.ndarray
    """The factors, of shape (features, fields, rank). Only an FFM has more than one field."""


def detect_tool(path: Path) -> str | None:
    """Return "xLearn" or "libFM" if the file starts like that tool's text model."""
    head = TextFile(path).head(256).decode("latin-1").lstrip()
    if head.startswith("bias:"):
        return "xLearn"
    return "libFM" if head.startswith(tuple(_LIBFM_HEADINGS)) else None


def read_text_model(path: Path) -> TextModel:
    """Parse a text model, and check that its lines are complete and in order."""
    tool = detect_tool(path)
    if not tool:
        raise DataError(
            f"{path.name} is not a text model. xLearn writes one after setTXTModel(), "
            "and libFM with -save_model."
        )
    lines = pl.concat(_parse_lines(path, tool))
    if tool == "libFM":
        lines = lines.with_columns(pl.col("section").forward_fill()).filter(~pl.col("heading"))
    bias, linear, factors = (lines.filter(section=at) for at in (_BIAS, _LINEAR, _FACTORS))
    field_aware = tool == "xLearn" and factors["field"].is_not_null().any()
    fields = factors.select(pl.col("field").max()).item() + 1 if field_aware else 1
    rank = len(factors["numbers"][0]) if factors.height else 0
    size = linear.height or factors.height // fields

    for table, count in ((bias, 1), (linear, 1), (factors, rank)):
        wrong_length = pl.col("numbers").list.len() != count
        _refuse(path, table.filter(wrong_length), f"expected {count} numbers.")
    _refuse(path, bias[1:], "a model has one bias.")
    if tool == "xLearn":
        _refuse(path, linear.filter(pl.col("index").ne_missing(pl.row_index())), "out of order.")
        place = pl.col("index") * fields + (pl.col("field") if field_aware else 0)
        _refuse(path, factors.filter(place.ne_missing(pl.row_index())), "out of order.")
    lacks_weights = not size or (tool == "xLearn" and not linear.height)
    if lacks_weights or factors.height not in (0, size * fields):
        raise DataError(
            f"{path.name} is incomplete: it has {linear.height:,} lines of weights "
            f"and {factors.height:,} of factors."
        )
    if rank > _MAX_RANK or fields > _MAX_FACTOR_FIELDS:
        raise DataError(f"{path.name} is past rank {_MAX_RANK} or {_MAX_FACTOR_FIELDS:,} fields.")
    return TextModel(
        tool,
        "ffm" if field_aware else "fm" if rank else "linear",
        float(_numbers(bias).sum()),
        _numbers(linear) if linear.height else np.zeros(size, np.float32),
        _numbers(factors).reshape(size, fields, rank),
    )


def _parse_lines(path: Path, tool: str) -> Iterator[pl.DataFrame]:
    """Yield frames of the non-empty lines, with their line number, section and numbers."""
    text, first = pl.col("text"), 1
    for block in read_blocks(TextFile(path), _BLOCK_BYTES):
        texts = pl.Series("text", block.read().splitlines(), pl.Binary)
        try:
            lines = texts.cast(pl.String).str.strip_chars().to_frame().with_row_index("line", first)
        except pl.exceptions.PolarsError:
            raise DataError(f"{path.name} holds bytes that are not text.") from None
        lines, first = lines.filter(text != ""), first + len(texts)
        if tool == "xLearn":
            lines = lines.with_columns(key=text.str.extract_groups(_XLEARN_KEY)).unnest("key")
            lines = lines.with_columns(
                pl.col("index", "field").cast(pl.Int64),
                section=_section(pl.col("prefix"), _XLEARN_PREFIXES),
                values=text.str.replace(_XLEARN_KEY, ""),
            ).drop("prefix")
            has_section = pl.col("section").is_not_null()
        else:
            section = _section(text, _LIBFM_HEADINGS)
            values = pl.when(section.is_null()).then(text).otherwise(pl.lit("0"))
            is_heading = section.is_not_null()
            lines = lines.with_columns(section=section, heading=is_heading, values=values)
            has_section = pl.lit(True)
        numbers = pl.col("values").str.extract_all(r"\S+").cast(pl.List(pl.Float32), strict=False)
        lines = lines.with_columns(numbers=numbers)
        finite = pl.col("numbers").list.eval(pl.element().is_finite().fill_null(False)).list.all()
        bad = lines.filter(~(has_section & finite & (pl.col("numbers").list.len() > 0)))
        if bad.height:
            _refuse(path, bad, f"{quoted(bad['text'][0])} is not a line of finite weights.")
        yield lines.drop("text", "values")


def _section(label: pl.Expr, sections: dict[str, int]) -> pl.Expr:
    """Look up the section that a label names, which is null for any other text."""
    return label.replace_strict(sections, default=None, return_dtype=pl.Int8)


def _refuse(path: Path, bad_lines: pl.DataFrame, cause: str) -> None:
    """Raise a DataError that names the first of `bad_lines`, if there are any."""
    if bad_lines.height:
        raise DataError(f"{path.name}, line {bad_lines['line'][0]}: {cause}")


def _numbers(lines: pl.DataFrame) -> np.ndarray:
    """Return the numbers of all these lines as one flat array."""
    return lines["numbers"].explode(empty_as_null=False).to_numpy()
