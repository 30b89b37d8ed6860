"""The commands `fm serve` and `fm key`."""

import os
import sys
import tempfile
from contextlib import suppress
from typing import Annotated

import typer

from app.cli.display import print_stderr
from app.demo import ensure_model
from fm_core.storage.permissions import make_private_folder
from fm_core.storage.registry import Registry

commands = typer.Typer()

Demo = Annotated[bool, typer.Option("--demo", help="Train a sample model if none is stored.")]


@commands.command()
def serve(
    host: Annotated[str | None, typer.Option(help="FM_HOST, or 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="FM_PORT, or 8000.", min=0, max=65535)] = None,
    workers: Annotated[int | None, typer.Option(help="FM_WORKERS, or 1.", min=1)] = None,
    demo: Demo = False,
) -> None:
    """Run the HTTP service."""
    from app import server
    from app.jobs.store import JobStore
    from app.settings import Settings

    settings = Settings()
    host, port = host or settings.host, settings.port if port is None else port
    # Uploads are spooled here, as the system's folder may be small, read-only or in memory.
    spool = settings.home / "tmp"
    with suppress(OSError):  # A read-only home takes no uploads, but it can serve.
        make_private_folder(spool)
        tempfile.tempdir = os.environ["TMPDIR"] = str(spool)
    JobStore(settings)  # A database that is too new fails here, with one clear line.
    if demo and not (registry := Registry()).names():
        print_stderr("Training the demo model. The first run also compiles the kernels.")
        ensure_model(registry)
    on_terminal = sys.stdout is not None and sys.stdout.isatty()
    if demo or on_terminal:
        from app.cli.welcome import WelcomeMessage

        WelcomeMessage(settings, on_terminal).print_when_listening()
    server.run(settings, host, port, workers or settings.workers)


@commands.command()
def key() -> None:
    """Print the admin key, which training and every other admin route need."""
    from app.api.auth import admin_key
    from app.settings import Settings

    print(admin_key(Settings()))
