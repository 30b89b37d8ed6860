"""Read CSV and other delimited text.

`sniffer` detects the dialect, `quoting` removes quotes, `tokenizer` splits rows into columns, and
`reader` puts them together.
"""
