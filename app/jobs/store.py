"""Job records, in one SQLite database that all workers and replicas share."""

import json
import sqlite3
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, get_args

from app.database import Database, check_integrity
from app.errors import APIError
from app.jobs.folders import JobFolders
from app.jobs.schemas import JobRecord, JobSpec, JobStatus
from app.settings import Settings
from fm_core.errors import ArtifactError, ConflictError, NotFoundError, quoted
from fm_core.storage.permissions import make_private

FORMAT = 2
"""Format 2 adds keys to a job's JSON. Those of format 1 take the defaults, so none is rewritten."""

_JSON_COLUMNS = ("work", "progress", "result")
_ACTIVE = "status IN ('queued', 'running')"
_NOT_OURS = "jobs.sqlite is another program's. Move it away, or set FM_HOME to another folder."
_TABLE = """
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id TEXT NOT NULL UNIQUE,
    model TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'queued',
    work TEXT NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    cancelling INTEGER NOT NULL DEFAULT 0,
    created TEXT NOT NULL,
    started TEXT,
    finished TEXT,
    progress TEXT,
    result TEXT,
    error TEXT
)"""
_INDEX = "CREATE INDEX by_status ON jobs (status, number)"
_SCHEMA = [_TABLE, _INDEX, f"PRAGMA user_version = {FORMAT}"]


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _to_record(row: sqlite3.Row) -> JobRecord:
    record = dict(row) | {column: json.loads(row[column] or "null") for column in _JSON_COLUMNS}
    return JobRecord(**record | (record["result"] or {}))


def _check_format(database: sqlite3.Connection) -> None:
    """Refuse a database that is too new, or that holds anything but our table."""
    found = database.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise ArtifactError(
            f"jobs.sqlite has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade fm-service."
        )
    tables = database.execute("SELECT 1 FROM sqlite_master").fetchall()
    columns = {column["name"] for column in database.execute("PRAGMA table_info(jobs)").fetchall()}
    if tables and not columns >= {"job_id", "cancelling", *_JSON_COLUMNS}:
        raise ArtifactError(_NOT_OURS)


class JobStore:
    """The jobs' records, and their `folders`.

    Scoring needs no job records, so the service starts even if the database cannot be used.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        path = settings.home / "jobs.sqlite"
        has_run_before = (settings.home / "runner.lock").exists()
        self._database = Database(path, _SCHEMA, _check_format, expected=has_run_before)
        with suppress(sqlite3.OperationalError), self._database.transaction() as database:
            check_integrity(database)
        make_private(path)
        self.folders = JobFolders(settings.home)

    def _select(self, clause: str, *values: Any) -> list[JobRecord]:
        with self._database.transaction() as database:
            rows = database.execute(f"SELECT * FROM jobs {clause}", values).fetchall()
            return list(map(_to_record, rows))  # Inside the transaction, bad JSON counts as damage.

    def _update(self, job_id: str, changes: str, *values: Any) -> None:
        """Change a job, unless it has already ended."""
        with self._database.transaction() as database:
            query = f"UPDATE jobs SET {changes} WHERE job_id = ? AND {_ACTIVE}"
            database.execute(query, (*values, job_id))

    def get(self, job_id: str) -> JobRecord:
        if found := self._select("WHERE job_id = ?", job_id):
            return found[0]
        raise NotFoundError(f"There is no job {quoted(job_id)}.")

    def newest(self, limit: int, status: JobStatus | None = None) -> list[JobRecord]:
        clause = "WHERE status = coalesce(?, status) ORDER BY number DESC LIMIT ?"
        return self._select(clause, status, limit)

    def active(self) -> list[JobRecord]:
        """Return the queued and running jobs, oldest first."""
        return self._select(f"WHERE {_ACTIVE} ORDER BY number")

    def statuses(self, job_ids: list[str]) -> dict[str, JobStatus]:
        """Return the status of each of these ids that belongs to a stored job."""
        jobs = self._select("WHERE job_id IN (SELECT value FROM json_each(?))", json.dumps(job_ids))
        return {job.job_id: job.status for job in jobs}

    def counts(self) -> dict[str, int]:
        with self._database.transaction() as database:
            found = database.execute("SELECT status, count(*) FROM jobs GROUP BY status")
            return dict.fromkeys(get_args(JobStatus), 0) | dict(found.fetchall())

    def require_room(self) -> None:
        """Raise a 429 if too many jobs are waiting."""
        with self._database.transaction() as database:
            self._require_room(database)

    def _require_room(self, database: sqlite3.Connection) -> None:
        queued = database.execute("SELECT count(*) FROM jobs WHERE status = 'queued'").fetchone()[0]
        if queued >= self._settings.max_queued_jobs:
            message = f"{queued} jobs are already waiting (FM_MAX_QUEUED_JOBS). Try again later."
            raise APIError(429, "queue_full", message)

    def add(self, job_id: str, model: str, spec: JobSpec) -> None:
        """Queue a job, and remove the oldest finished ones past FM_MAX_KEPT_JOBS."""
        with self._database.transaction() as database:
            self._require_room(database)
            database.execute(f"PRAGMA user_version = {FORMAT}")
            insert = "INSERT INTO jobs (job_id, model, work, created) VALUES (?, ?, ?, ?)"
            added = database.execute(insert, (job_id, model, spec.model_dump_json(), _now()))
            prune = f"DELETE FROM jobs WHERE number <= ? - ? AND NOT {_ACTIVE}"
            database.execute(prune, (added.lastrowid, self._settings.max_kept_jobs))

    def start(self, job_id: str) -> bool:
        """Mark the job as running. Returns False if it was cancelled first."""
        self._update(job_id, "status = 'running', attempts = attempts + 1, started = ?", _now())
        return self.get(job_id).status == "running"

    def set_progress(self, job_id: str, progress: dict[str, Any]) -> None:
        self._update(job_id, "progress = ?", json.dumps(progress))

    def requeue(self, job_id: str) -> None:
        """Put back a job that an orderly shutdown stopped. That attempt does not count."""
        self._update(job_id, "status = 'queued', attempts = attempts - 1, progress = NULL")

    def finish(
        self, job_id: str, status: JobStatus, result: dict[str, Any] | None, error: str | None
    ) -> None:
        changes = "status = ?, result = ?, error = ?, finished = ?"
        self._update(job_id, changes, status, json.dumps(result), error, _now())

    def cancel(self, job_id: str) -> None:
        """End a queued job at once, or mark a running one so that its runner stops it."""
        if (status := self.get(job_id).status) in ("succeeded", "failed"):
            raise ConflictError(f"The job has already {status}.")
        changes = (
            "cancelling = 1, finished = CASE status WHEN 'queued' THEN ? END, "
            "status = CASE status WHEN 'queued' THEN 'cancelled' ELSE status END"
        )
        self._update(job_id, changes, _now())
