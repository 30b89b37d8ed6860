"""Give days after the end of training their weights, from those of the days before."""

from fm_core.solvers.forecast.forecast import Forecast, forecast_fields

__all__ = ["Forecast", "forecast_fields"]
