"""The three ways to encode a table's rows: from chunks, from dicts and from JSON bytes.

Each earns its place by speed, and all give the same features. They know the forms of entries
(one-hot, spline, bag and terms), but no field type.
"""
