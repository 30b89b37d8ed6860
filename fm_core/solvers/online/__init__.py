"""Solvers that take one step for each row: SGD, AdaGrad and FTRL."""
