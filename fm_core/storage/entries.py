"""The registry's record of each model: its versions, and the order in which they were promoted."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from fm_core.baselines import baseline_warning
from fm_core.errors import NotFoundError, OptionError, did_you_mean, quoted
from fm_core.options import DEFAULT_NAME

_SUMMARY_KEYS = ("task", "chosen", "rows", "fingerprint", "metrics")


@dataclass
class ModelEntry:
    """The record of one model name. It outlives its versions, so that no number is used twice."""

    name: str
    versions: list[dict[str, Any]] = field(default_factory=list)
    """The summary of each stored version, in order of number."""
    promotions: list[int] = field(default_factory=list)
    """The numbers of the promoted versions, oldest first. The last one is being served."""
    pinned: bool = False
    """Whether new versions are stored without being promoted."""
    last_number: int = 0
    """The highest version number that was ever stored."""

    @property
    def serving(self) -> int | None:
        """The number of the version that is served, if any is."""
        return self.promotions[-1] if self.promotions else None

    @property
    def numbers(self) -> list[int]:
        """The numbers of the stored versions, in order."""
        return [summary["version"] for summary in self.versions]

    def resolve(self, version: int | None) -> int:
        """Return `version` if it exists, or the serving version if it is None."""
        if version is None:
            if self.serving is None:
                raise NotFoundError(f"No version of {self.name!r} serves. Promote or name one.")
            return self.serving
        if version not in self.numbers:
            raise NotFoundError(f"Model {self.name!r} has no version {quoted(version)}.")
        return version

    def promote(self, version: int) -> None:
        self.promotions = [number for number in self.promotions if number != version] + [version]

    def add(self, summary: dict[str, Any]) -> None:
        """Insert a version in order, since concurrent publishers may finish out of order."""
        self.versions = sorted([*self.versions, summary], key=lambda added: added["version"])
        self.last_number = max(self.last_number, summary["version"])

    def remove(self, numbers: list[int]) -> None:
        self.versions = [summary for summary in self.versions if summary["version"] not in numbers]
        self.promotions = [number for number in self.promotions if number not in numbers]

    def prune(self, keep: int, added: int) -> None:
        """Remove the oldest versions until `keep` are left, or only protected ones are.

        The version just `added` is protected. So are the serving version, the one that a rollback
        would return to, and any that was recovered from its file, which may be the user's own.
        """
        protected = {added, *self.promotions[-2:]}
        removable = [
            summary["version"]
            for summary in self.versions
            if summary["version"] not in protected and not summary.get("recovered")
        ]
        self.remove(removable[: max(len(self.versions) - keep, 0)])

    def describe(self) -> dict[str, Any]:
        """Return the fields that the API and the command line show."""
        return {key: getattr(self, key) for key in ("name", "serving", "pinned", "versions")}


def summarise(
    report: dict[str, Any], version: int, timestamp: float, job_id: str | None
) -> dict[str, Any]:
    """Return the summary of one version, as the list of versions shows it."""
    created = datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="seconds")
    about = {"version": version, "created": created, "job_id": job_id}
    reported = {key: report.get(key) for key in _SUMMARY_KEYS}
    return {"warning": baseline_warning(report)} | about | reported


def select_model(entries: dict[str, ModelEntry], name: str | None) -> ModelEntry:
    """Return the named model. Without a name, return the one named `default`, or the only one."""
    if not entries:
        ways = '`fm train FILE --target COLUMN`, or POST /train {"target": ..., "rows": [...]}'
        raise NotFoundError(f"There is no model yet. Train one with {ways}.")
    if name is None:
        if len(entries) > 1 and DEFAULT_NAME not in entries:
            raise OptionError(f"Name a model: {', '.join(sorted(entries)[:20])}.")
        return entries.get(DEFAULT_NAME) or next(iter(entries.values()))
    if name not in entries:
        raise NotFoundError(f"No model is named {quoted(name)}.{did_you_mean(name, entries)}")
    return entries[name]
