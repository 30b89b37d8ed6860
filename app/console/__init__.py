"""The web console. Its pages only display, and make every change through the HTTP API."""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from app.console.pages import router


def mount(app: FastAPI) -> None:
    """Add the console's pages and static files to the app."""
    app.include_router(router)
    app.mount("/console/static", StaticFiles(directory=Path(__file__).with_name("static")))
