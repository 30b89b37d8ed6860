"""The names of the solvers, by family. Options, models and losses all refer to them."""

from typing import Literal

Solver = Literal["closed_form", "gd", "sgd", "adagrad", "ftrl", "als", "gibbs"]

ONLINE_SOLVERS: tuple[Solver, ...] = ("adagrad", "ftrl", "sgd")
SWEEP_SOLVERS: tuple[Solver, ...] = ("gibbs", "als")
