"""Turn a template into a response. Whatever a template prints is escaped."""

from functools import cache
from typing import TYPE_CHECKING, Any

from fastapi import Request
from fastapi.responses import HTMLResponse

if TYPE_CHECKING:
    from jinja2 import Environment

_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'self'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}
_ABBREVIATIONS = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "ndcg": "NDCG"}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    root = request.scope.get("root_path", "")
    page = _environment().get_template(f"{template}.html").render(root=root, **values)
    return HTMLResponse(page, status, _HEADERS)


def _humanize(key: str) -> str:
    """Turn a key of a report, such as `log_loss`, into words."""
    return " ".join(_ABBREVIATIONS.get(word, word) for word in key.split("_"))


def _format_value(value: Any) -> Any:
    """Format a value of a report for reading."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 1000 <= abs(value) < 1e15):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(str(_format_value(item)) for item in value)
    if isinstance(value, dict):
        return ", ".join(f"{_humanize(key)} {_format_value(item)}" for key, item in value.items())
    return "\N{EN DASH}" if value is None else value


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader  # Start-up need not wait for it.

    loader = PackageLoader("app.console")
    environment = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"shown": _format_value, "words": _humanize}
    return environment
