"""The rules for scalars, categories, numbers, dates and column names.

This is the only copy of them. File readers, encoders and the service all call it, so it imports
nothing from the rest of `fm_core.encoding`.
"""
