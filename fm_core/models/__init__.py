"""One file a model. Every score is a bias, a linear term and the model's interactions.

A model is a NamedTuple over its factor table and scratch space, with two compiled methods:

- `score(weights, columns, rows, row, draw)` scores one row under one posterior draw, but for the
  bias. The linear weights are column `draw` of a table with that many `columns`;
- `learn(rows, row, slope, rule, cells)` moves the weights and factors of the row just scored.
"""
