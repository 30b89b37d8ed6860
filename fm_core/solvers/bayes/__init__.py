"""Solvers that sweep over the features: Gibbs sampling and alternating least squares (ALS)."""
