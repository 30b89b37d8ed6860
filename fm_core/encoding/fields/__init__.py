"""The field types. `base.FieldType` is the interface, and says how to add one."""

from fm_core.encoding.fields import categorical, datetime, multi, numeric, sparse, text, vector

__all__ = ["categorical", "datetime", "multi", "numeric", "sparse", "text", "vector"]
"""Importing a type's module registers the type."""
