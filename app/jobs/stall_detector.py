"""Tell a child process that works without reporting from one that is stuck.

Compiling, one long epoch or reading a large file sends no report for a long time. So a child also
makes progress while it uses the CPU, waits for its turn on the CPU, or reads or writes files.
"""

import time
from contextlib import suppress
from pathlib import Path

import psutil

_PERIODS = 4
"""The time limit is split into this many periods, and each is judged by itself."""
_SAMPLES_PER_PERIOD = 10
_MIN_CPU_SHARE = 0.05
"""The timers of idle libraries use less than this share of a core."""


class StallDetector:
    """Watches one process. Call `is_stalled` a few times a second."""

    def __init__(self, pid: int, timeout: float) -> None:
        self._process, self._period = psutil.Process(pid), timeout / _PERIODS
        self._proc_folder = Path(f"/proc/{pid}")
        self._idle_periods, self._next_sample = 0, 0.0
        self._begin_period()

    def note_report(self) -> None:
        self._reported = True

    def is_stalled(self) -> bool:
        """Whether the process has made no progress for the whole time limit.

        Idle periods are counted instead of seconds, so a pause of the whole machine is forgiven.
        """
        if (now := time.monotonic()) >= self._next_sample:
            self._next_sample = now + self._period / _SAMPLES_PER_PERIOD
            self._runnable_samples.append(self._reported or self._is_runnable())
        if now - self._period_start >= self._period:
            self._idle_periods = 0 if self._has_worked(now) else self._idle_periods + 1
            self._begin_period()
        return self._idle_periods >= _PERIODS

    def is_suspended(self) -> bool:
        return self._process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)

    def _begin_period(self) -> None:
        self._period_start, self._reported = time.monotonic(), False
        self._runnable_samples: list[bool] = []
        self._cpu_before, self._io_before = self._cpu_seconds(), self._io_counters()

    def _has_worked(self, now: float) -> bool:
        return (
            self._reported
            or self._cpu_seconds() - self._cpu_before > _MIN_CPU_SHARE * (now - self._period_start)
            or 2 * sum(self._runnable_samples) > len(self._runnable_samples)
            or self._io_counters() != self._io_before
        )

    def _cpu_seconds(self) -> float:
        with suppress(psutil.Error):
            times = self._process.cpu_times()
            return times.user + times.system
        return 0.0

    def _io_counters(self) -> bytes:
        with suppress(OSError):  # Only Linux has these counters.
            return (self._proc_folder / "io").read_bytes()
        return b""

    def _is_runnable(self) -> bool:
        """Whether any thread runs or waits for a core, as a starved low-priority one does."""
        with suppress(OSError):  # A thread may end meanwhile.
            threads = (self._proc_folder / "task").iterdir()
            return any(b"State:\tR" in (thread / "status").read_bytes() for thread in threads)
        return False
