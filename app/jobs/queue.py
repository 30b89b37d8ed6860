"""Accept and cancel jobs. A job is accepted once its data and its record are both on disk."""

import io
import time
import uuid
from typing import Any, BinaryIO

from pydantic_core import SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from app.api.schemas import TrainOptions, TrainRequest
from app.errors import APIError
from app.jobs.files import inside, store_upload
from app.jobs.folders import JobFolders
from app.jobs.publishing import parse_base
from app.jobs.runner import JobRunner
from app.jobs.store import JobRecord, JobSpec, JobStore
from app.serving.parsing import parse_request
from app.serving.row_schema import cell_schemas, invalid_rows
from app.settings import Settings
from fm_core.errors import DataError
from fm_core.storage.registry import Registry

_BLOCK = 1000  # rows checked in one go, which other threads wait for
_CANCEL_PATIENCE = 5.0  # seconds


class JobQueue:
    def __init__(
        self, settings: Settings, store: JobStore, folders: JobFolders, registry: Registry,
        runner: JobRunner,
    ) -> None:  # fmt: skip
        self._settings, self._store, self._folders = settings, store, folders
        self._registry, self._runner = registry, runner

    def submit_json(self, body: bytes) -> str:
        request = parse_request(TrainRequest, body)
        if request.path is not None:
            inside(self._settings.data_dir, request.path)
            return self._submit(request, "path", [(request.path, None)])
        self._check_rows(request.rows or [])
        return self._submit(request, "rows", [("request.json", io.BytesIO(body))])

    def submit_upload(self, options: bytes, files: list[tuple[str, BinaryIO]]) -> str:
        if len(files) > 1:  # they may share a name
            files = [(f"{at}-{name[-60:]}", content) for at, (name, content) in enumerate(files)]
        return self._submit(parse_request(TrainOptions, options), "upload", list(files))

    def _submit(
        self, request: TrainOptions, source: Any, files: list[tuple[str, BinaryIO | None]]
    ) -> str:
        options = request.model_dump(
            mode="json", exclude_unset=True, exclude={"rows", "path", "base"}
        )
        base = None if request.base is None else parse_base(request.base)
        if base:
            self._registry.entry(base[0]).resolve(base[1])
            options.setdefault("name", base[0])
        job_id = uuid.uuid4().hex
        with self._folders.new(job_id) as folder:
            names = [
                store_upload(folder, name, data).name if data else name for name, data in files
            ]
            work = JobSpec(options=options, base=base, source=source, files=names)
            self._store.add(job_id, options.get("name", request.name), work)
        self._runner.wake()
        return job_id

    def _check_rows(self, rows: list[Any]) -> None:
        if not rows:
            raise DataError("There are no rows to train on.")
        most, cell = self._settings.max_fields, cell_schemas(self._settings)["multi"]
        name = core.str_schema(max_length=self._settings.max_value_length)
        row = core.dict_schema(name, cell, fail_fast=True)
        validator, columns = SchemaValidator(core.list_schema(row, fail_fast=True)), set[str]()
        for first in range(0, len(rows), _BLOCK):
            try:
                columns.update(*validator.validate_python(rows[first : first + _BLOCK]))
            except ValidationError as error:
                raise invalid_rows(error, first, [], self._settings.max_errors) from None
            if len(columns) > most:
                raise APIError(
                    413, "too_many_fields", f"Send at most {most} fields (FM_MAX_FIELDS)."
                )

    def cancel(self, job_id: str) -> JobRecord:
        """The job once it has stopped. It reads `succeeded` if its version was already stored."""
        self._store.cancel(job_id)
        deadline = time.monotonic() + _CANCEL_PATIENCE
        while (job := self._store.get(job_id)).status == "running" and time.monotonic() < deadline:
            time.sleep(0.05)  # its runner may be in another process
        if job.status == "cancelled":
            self._folders.remove(job_id)
        return job
