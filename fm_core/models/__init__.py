"""One file a model. Every score is a bias, a linear term and the model's interactions.

A model is a NamedTuple over its factor table and scratch space, with two compiled methods:

- `interactions(rows, row, draw)` returns the pair term of one row under one posterior draw;
- `learn(rows, row, slope, rule, cells)` moves the weights and factors of the row just scored.
"""
