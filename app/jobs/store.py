"""Job records, in one SQLite database that all workers and replicas share."""

import json
import sqlite3
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from app.api.schemas import BaselineWarning
from app.database import Database, verify
from app.errors import APIError
from app.settings import Settings
from fm_core.errors import ArtifactError, ConflictError, NotFoundError, quoted
from fm_core.storage.permissions import restrict

FORMAT = 1
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]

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
_SCHEMA = [
    _TABLE,
    "CREATE INDEX by_status ON jobs (status, number)",
    f"PRAGMA user_version = {FORMAT}",
]


class JobSpec(BaseModel):
    """What a job is to do."""

    model_config = ConfigDict(defer_build=True)

    options: dict[str, Any]
    base: tuple[str, int | None] | None = None
    source: Literal["rows", "upload", "path"]
    files: list[str] = Field(description="Inside FM_DATA_DIR for a path, else in the job's folder.")


class JobRecord(BaseModel):
    model_config = ConfigDict(defer_build=True)

    warning: BaselineWarning = None
    job_id: str
    status: JobStatus
    model: str
    version: int | None = None
    promoted: bool | None = None
    progress: dict[str, Any] | None = Field(None, description="Stage, done, total and loss.")
    metrics: dict[str, Any] | None = Field(None, description="On the held-out rows.")
    baselines: dict[str, Any] | None = None
    task: str | None = None
    positive: Any = None
    rows: int | None = None
    chosen: dict[str, Any] | None = None
    fields: list[dict[str, Any]] | None = None
    challenge: dict[str, Any] | None = Field(None, description="The outcome of `if_better`.")
    notes: list[str] | None = None
    error: str | None = None
    work: JobSpec
    attempts: int
    cancelling: bool
    created: str
    started: str | None = None
    finished: str | None = None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _job(row: sqlite3.Row) -> JobRecord:
    record = dict(row) | {column: json.loads(row[column] or "null") for column in _JSON_COLUMNS}
    return JobRecord(**record | (record["result"] or {}))


def _check(database: sqlite3.Connection) -> None:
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
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        has_run = (settings.home / "runner.lock").exists()
        self._database = Database(settings.home / "jobs.sqlite", _SCHEMA, _check, expected=has_run)
        # Scoring needs no job records, so the service starts without them. The log has the reason.
        with suppress(sqlite3.OperationalError), self._transaction() as database:
            verify(database)
        restrict(self._database.path)

    def _transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        return self._database.transaction()

    def _select(self, clause: str, *values: Any) -> list[JobRecord]:
        with self._transaction() as database:
            rows = database.execute(f"SELECT * FROM jobs {clause}", values).fetchall()
            return list(map(_job, rows))  # Inside the transaction, bad JSON counts as damage.

    def _update(self, job_id: str, changes: str, *values: Any) -> None:
        with self._transaction() as database:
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
        """Queued and running jobs, oldest first."""
        return self._select(f"WHERE {_ACTIVE} ORDER BY number")

    def statuses(self, job_ids: list[str]) -> dict[str, JobStatus]:
        """The status of each of these that is a stored job."""
        jobs = self._select("WHERE job_id IN (SELECT value FROM json_each(?))", json.dumps(job_ids))
        return {job.job_id: job.status for job in jobs}

    def counts(self) -> dict[str, int]:
        with self._transaction() as database:
            found = database.execute("SELECT status, count(*) FROM jobs GROUP BY status")
            return dict.fromkeys(get_args(JobStatus), 0) | dict(found.fetchall())

    def require_room(self) -> None:
        with self._transaction() as database:
            self._require_room(database)

    def _require_room(self, database: sqlite3.Connection) -> None:
        queued = database.execute("SELECT count(*) FROM jobs WHERE status = 'queued'").fetchone()[0]
        if queued >= self._settings.max_queued_jobs:
            message = f"{queued} jobs are already waiting (FM_MAX_QUEUED_JOBS). Try again later."
            raise APIError(429, "queue_full", message)

    def add(self, job_id: str, model: str, work: JobSpec) -> None:
        with self._transaction() as database:
            self._require_room(database)
            number = database.execute(
                "INSERT INTO jobs (job_id, model, work, created) VALUES (?, ?, ?, ?)",
                (job_id, model, work.model_dump_json(), _now()),
            ).lastrowid
            database.execute(
                f"DELETE FROM jobs WHERE number <= ? - ? AND NOT {_ACTIVE}",
                (number, self._settings.max_kept_jobs),
            )

    def start(self, job_id: str) -> bool:
        """False if the job was cancelled first."""
        self._update(job_id, "status = 'running', attempts = attempts + 1, started = ?", _now())
        return self.get(job_id).status == "running"

    def report(self, job_id: str, progress: dict[str, Any]) -> None:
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
        """A queued job ends now. A running one is marked, for its runner to stop."""
        if (status := self.get(job_id).status) in ("succeeded", "failed"):
            raise ConflictError(f"The job has already {status}.")
        changes = (
            "cancelling = 1, finished = CASE status WHEN 'queued' THEN ? END, "
            "status = CASE status WHEN 'queued' THEN 'cancelled' ELSE status END"
        )
        self._update(job_id, changes, _now())
