"""Why a model gave a score: exact Shapley values over fields."""

from fm_core.explain.explainer import Explainer

__all__ = ["Explainer"]
