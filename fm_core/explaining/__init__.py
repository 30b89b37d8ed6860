"""Why a model gave a score: exact Shapley values over fields."""

from fm_core.explaining.explainer import Explainer

__all__ = ["Explainer"]
