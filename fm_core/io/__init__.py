"""Files, frames and lists of dicts, read as chunks of raw cells. One file a format."""

from fm_core.io.sources import Source, chunks, files_of, map_ahead, parts, read_with, size_of

__all__ = ["Source", "chunks", "files_of", "map_ahead", "parts", "read_with", "size_of"]
