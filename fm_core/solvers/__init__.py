"""Solvers: each finds the Parameters of a model from encoded rows."""
