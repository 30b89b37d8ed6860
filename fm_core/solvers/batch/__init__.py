"""Solvers in plain NumPy and SciPy that use all the rows in each step."""
