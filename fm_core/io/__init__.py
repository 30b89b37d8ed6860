"""Read files, data frames and lists of dicts as chunks of raw cells, and write predictions.

Start at `sources`, which picks a reader from `readers` for any source of rows.
"""

from fm_core.io.sources import Source, chunks, estimate_size, files_of, parts, with_read_options

__all__ = ["Source", "chunks", "estimate_size", "files_of", "parts", "with_read_options"]
