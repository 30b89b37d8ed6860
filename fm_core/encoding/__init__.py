"""Turn raw rows into sparse features.

Training first counts each column's values (`stats`). From those counts, `builder` chooses a field
type for each column (`fields`) and fits it, which gives an `Encoder`. The encoder then converts
table chunks, dicts and JSON bytes (`rows`) to CSR batches. All of them read cells by the rules in
`parsing`, so a value means the same in training and in serving.
"""
