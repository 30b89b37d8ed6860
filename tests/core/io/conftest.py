import warnings
from functools import partial

import pytest

import fm_core
from fm_core.io import chunks, parts


def _cells(column):
    cells = column.values.gather(column.codes).to_list()
    if column.indptr is None:
        return cells
    return [cells[start:end] for start, end in zip(column.indptr, column.indptr[1:], strict=False)]


@pytest.fixture(scope="session")
def read():
    """A source as one list of cells for each column."""

    def read(source, block_bytes=1 << 20):
        table, n_rows = {}, 0
        for part in parts(source, block_bytes):
            chunk = part()
            for name, column in chunk.columns.items():
                table.setdefault(name, [None] * n_rows).extend(_cells(column))
            n_rows += chunk.n_rows
            for cells in table.values():
                cells.extend([None] * (n_rows - len(cells)))
        return table

    return read


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """Write a file and return its path."""
    folder = tmp_path_factory.mktemp("files")

    def saved(content, name="rows.csv"):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return saved


@pytest.fixture(scope="session")
def train():
    """A quick fit with no random part, so that equal rows give equal predictions."""
    return partial(fm_core.train, model="linear", solver="closed_form", task="regression", l2=0.1)


@pytest.fixture(scope="session")
def told():
    """The warnings that reading a source gives, as one text."""

    def told(source):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            list(chunks(source))
        return " ".join(str(warning.message) for warning in caught)

    return told
