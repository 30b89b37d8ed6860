"""An old name, until its users move."""

from fm_core.encoding.rows.from_json import JSONRowEncoder

__all__ = ["JSONRowEncoder"]
