"""An old name, until its users move."""

from fm_core.encoding.parsing.column_names import require_columns

columns_named = require_columns
