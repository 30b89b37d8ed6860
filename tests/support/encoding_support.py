"""Build encoders from small sources, and read their rows back by name."""

from fm_core.data.csr import values_of
from fm_core.encoding.builder import build_encoder, grow_encoder
from fm_core.encoding.stats import ColumnStats, merge
from fm_core.io import chunks
from fm_core.options import Options

PLENTY = 10**9


def table(**columns):
    """Rows with these columns, and a target y of 0, 1, 0... unless one is given."""
    n_rows = len(next(iter(columns.values())))
    columns = {"y": [row % 2 for row in range(n_rows)], **columns}
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def chunk_of(source):
    [chunk] = chunks(source)
    return chunk


def stats_of(source, options, max_values=PLENTY):
    return merge([ColumnStats.of(chunk, options) for chunk in chunks(source)], max_values)


def build(source, max_values=PLENTY, max_features=PLENTY, **given):
    options = Options(**{"target": "y", **given})
    return build_encoder(stats_of(source, options, max_values), options, max_features)


def grow(encoder, source, **given):
    options = Options(**{"target": "y", **given})
    return grow_encoder(encoder, stats_of(source, options), options)


def as_dicts(rows):
    """Each row as {feature: x}."""
    values, found = values_of(rows).tolist(), []
    for start, end in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        found.append(dict(zip(rows.indices[start:end].tolist(), values[start:end], strict=True)))
        assert len(found[-1]) == end - start, "a row holds a feature twice"
    return found


def encoded(encoder, *rows):
    return as_dicts(encoder.encode_rows(rows)[0])


def named(encoder, field, cell):
    """One cell's features as {label: x}."""
    labels = {feature: label for label, feature in encoder.feature_names(field)}
    [row] = as_dicts(encoder.encode_rows([{field: cell}], only=[field])[0])
    return {labels[feature]: x for feature, x in row.items()}


def kinds(encoder):
    return {field.name: field.kind for field in encoder.fields}


def written(folder, text, name="rows.csv"):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name
