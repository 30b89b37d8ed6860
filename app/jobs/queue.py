"""Accept and cancel jobs. A job is accepted once its data and its record are both on disk."""

import io
import time
import uuid
from typing import Any, BinaryIO

from app.jobs.files import resolve_data_path, store_upload
from app.jobs.publishing import parse_base
from app.jobs.runner import JobRunner
from app.jobs.schemas import JobRecord, JobSpec, TrainOptions, TrainRequest
from app.jobs.store import JobStore
from app.serving.parsing import parse_request
from app.serving.row_schema import validate_training_rows
from app.settings import Settings
from fm_core.errors import OptionError
from fm_core.storage.registry import Registry

_CANCEL_WAIT_SECONDS = 5.0
Uploads = list[tuple[str, BinaryIO]]
"""The name and the content of each of some files."""


class JobQueue:
    """The `submit_*` methods validate a /train request, store it, and return the new job's id."""

    def __init__(
        self, settings: Settings, store: JobStore, registry: Registry, runner: JobRunner
    ) -> None:
        self._settings, self._store = settings, store
        self._registry, self._runner = registry, runner

    def submit_json(self, body: bytes) -> str:
        request = parse_request(TrainRequest, body)
        if request.path is not None:
            resolve_data_path(self._settings.data_dir, request.path)
            return self._submit(request, "path", [], [], request.path)
        validate_training_rows(request.rows or [], self._settings)
        return self._submit(request, "rows", [("request.json", io.BytesIO(body))], [])

    def submit_upload(self, options: bytes, files: Uploads, validation: Uploads) -> str:
        request, parts = parse_request(TrainOptions, options), [*files, *validation]
        if validation and request.validation_data is not None:
            raise OptionError("Send either validation_data or a `validation` file, not both.")
        if len(parts) > 1:  # The files are numbered, because two may have the same name.
            parts = [(f"{at}-{name[-60:]}", content) for at, (name, content) in enumerate(parts)]
        return self._submit(request, "upload", parts[: len(files)], parts[len(files) :])

    def _submit(
        self, request: TrainOptions, source: Any, uploads: Uploads, validation: Uploads, *paths: str
    ) -> str:
        """Store the job. Uploads are copied into its folder, and paths are only recorded."""
        not_options = {"rows", "path", "base", "validation_data"}
        options = request.model_dump(mode="json", exclude_unset=True, exclude=not_options)
        if request.validation_data is not None:
            resolve_data_path(self._settings.data_dir, request.validation_data)
        if validation or request.validation_data is not None:
            request.check_validation_data()
        base = None if request.base is None else parse_base(request.base)
        if base:
            self._registry.entry(base[0]).resolve(base[1])
            options.setdefault("name", base[0])
        job_id = uuid.uuid4().hex
        with self._store.folders.create(job_id) as folder:
            stored = [store_upload(folder, *upload).name for upload in [*uploads, *validation]]
            spec = JobSpec(
                options=options,
                base=base,
                source=source,
                files=[*stored[: len(uploads)], *paths],
                validation_path=request.validation_data,
                validation_files=stored[len(uploads) :],
            )
            self._store.add(job_id, options.get("name", request.name), spec)
        self._runner.task.wake()
        return job_id

    def cancel(self, job_id: str) -> JobRecord:
        """Cancel a job and wait for it to stop. It still succeeds if its version was stored."""
        self._store.cancel(job_id)
        deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
        while (job := self._store.get(job_id)).status == "running" and time.monotonic() < deadline:
            time.sleep(0.05)  # The job's runner may be in another process, so this polls.
        if job.status == "cancelled":
            self._store.folders.remove(job_id)
        return job
