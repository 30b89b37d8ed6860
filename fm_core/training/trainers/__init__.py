"""One trainer for each family of solvers. `base.Trainer` is their interface."""
