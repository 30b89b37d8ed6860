"""The web console. Its pages only show; every change goes through the service's own routes."""

from pathlib import Path

from fastapi import FastAPI
from starlette.staticfiles import StaticFiles

from app.console.pages import router


def mount(app: FastAPI) -> None:
    app.include_router(router)
    app.mount("/console/static", StaticFiles(directory=Path(__file__).with_name("static")))
