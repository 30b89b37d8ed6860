import pytest

from fm_core.reading import parts


def _cells(column):
    cells = column.values.gather(column.codes).to_list()
    if column.starts is None:
        return cells
    return [cells[start:end] for start, end in zip(column.starts, column.starts[1:], strict=False)]


@pytest.fixture(scope="session")
def read():
    """A source as one list of cells for each column."""

    def read(source, block_bytes=1 << 20):
        table, height = {}, 0
        for part in parts(source, block_bytes):
            chunk = part()
            for name, column in chunk.columns.items():
                table.setdefault(name, [None] * height).extend(_cells(column))
            height += chunk.height
            for cells in table.values():
                cells.extend([None] * (height - len(cells)))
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
