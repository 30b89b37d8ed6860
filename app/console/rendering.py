"""Turn a template into a response. Whatever a template prints is escaped."""

from functools import cache
from typing import TYPE_CHECKING, Any

from fastapi import Request
from fastapi.responses import HTMLResponse

if TYPE_CHECKING:
    from jinja2 import Environment

# Plotly adds empty styles that it fills by script, and a style sheet for its maps.
_PLOTLY_STYLES = (
    "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=' "
    "'sha256-+T/hjl2XrgJTzSRmeB5fsPRFBPiVBrjXputZE8EKXwg='"
)
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    f"style-src 'self' 'unsafe-hashes' {_PLOTLY_STYLES}",
    "img-src 'self' data:",  # Plotly draws a heat map as an inline image
    "connect-src 'self'",
    "base-uri 'self'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
}
_WORDS = {"auc": "AUC", "rmse": "RMSE", "mae": "MAE", "r2": "R²", "ndcg": "NDCG"}


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    root = request.scope.get("root_path", "")
    page = _environment().get_template(f"{template}.html").render(root=root, **values)
    return HTMLResponse(page, status, _HEADERS)


def _words(key: str) -> str:
    """A key of a report, as prose."""
    return " ".join(_WORDS.get(word, word) for word in key.split("_"))


def _shown(value: Any) -> Any:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int) or (isinstance(value, float) and 1000 <= abs(value) < 1e15):
        return f"{value:,.0f}"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(str(_shown(item)) for item in value)
    if isinstance(value, dict):
        return ", ".join(f"{_words(key)} {_shown(item)}" for key, item in value.items())
    return "\N{EN DASH}" if value is None else value


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader  # here, so that start-up does not wait for it

    environment = Environment(
        loader=PackageLoader("app.console"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"shown": _shown, "words": _words}
    return environment
