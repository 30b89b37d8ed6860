"""How much memory and how many threads a training job may use, and how the memory is divided."""

from dataclasses import dataclass

import joblib
import psutil

from fm_core.errors import MemoryBudgetError
from fm_core.options import Options
from fm_core.parallel.cgroups import memory_limits

MB = 10**6
_MIN_MEMORY = 512 * MB
_INTERPRETER_BYTES = 350 * MB
"""The memory that Python takes with NumPy, Numba and Polars loaded."""
_DEFAULT_SHARE = 0.5
"""The share of the machine's or container's memory that a job may use by default."""
_MAX_BLOCK_BYTES = 30 * MB
"""Past 32 MiB, the allocator maps fresh pages for every block, which is slow."""
_BLOCK_GROWTH = 8
"""A block of text takes up to this many times its size while it is parsed."""
_FEATURE_BYTES = 280
"""A feature needs its text, its hash slot and two copies of a rank-16 FM's weights."""
_VALUE_BYTES = 200
"""The memory that one distinct value takes while value counts are merged."""


def _format_size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / MB:,.0f} MB"


@dataclass(frozen=True)
class Budget:
    """The bytes of memory and the number of threads that one job may use."""

    memory: int
    threads: int

    @classmethod
    def of(cls, options: Options) -> "Budget":
        """Take the budget from the options, with defaults from the machine and its cgroups."""
        memory = options.memory
        if memory is not None and memory < _MIN_MEMORY:
            least = _format_size(_MIN_MEMORY)
            raise MemoryBudgetError(f"Training needs a memory budget of at least {least}.")
        available = min([psutil.virtual_memory().total, *memory_limits()])
        default = max(int(available * _DEFAULT_SHARE), _MIN_MEMORY)
        return cls(memory or default, options.threads or joblib.cpu_count())

    @property
    def usable(self) -> int:
        """The bytes that are left for data and parameters."""
        return self.memory - _INTERPRETER_BYTES

    @property
    def block_bytes(self) -> int:
        """The bytes of text that one thread parses at a time."""
        return min(_MAX_BLOCK_BYTES, self.usable // (3 * _BLOCK_GROWTH * self.threads))

    @property
    def row_cache_bytes(self) -> int:
        """The bytes for rows that are cached in memory. Further rows spill to disk."""
        return max(0, self.usable // 2 - 400 * MB)

    @property
    def max_values(self) -> int:
        """The most distinct values that the column statistics may count."""
        return self.usable // (2 * _VALUE_BYTES)

    @property
    def max_features(self) -> int:
        """The most features that a model may have."""
        return self.usable // (2 * _FEATURE_BYTES)

    def count_fitting(self, size: float) -> int:
        """Return how many objects of `size` bytes fit beside the cached rows."""
        return int((self.usable - self.row_cache_bytes) // max(size, 1))

    def require(self, size: float, what: str, advice: str) -> None:
        """Raise MemoryBudgetError, with `what` and `advice` in it, unless `size` bytes fit."""
        if not self.count_fitting(size):
            raise MemoryBudgetError(
                f"{what} would need {_format_size(size)} of memory, and the budget of "
                f"{_format_size(self.memory)} leaves it "
                f"{_format_size(self.usable - self.row_cache_bytes)}. {advice}, or raise memory."
            )
