"""Read files, data frames and lists of dicts as chunks of raw cells, and write predictions.

Start at `sources`, which picks a reader from `readers` for any source of rows.
"""

from fm_core.io.sources import Source, chunks, files_of, parts, read_with, size_of

__all__ = ["Source", "chunks", "files_of", "parts", "read_with", "size_of"]
