"""How much memory and how many threads a job may use, and how it shares them out."""

from dataclasses import dataclass

import joblib
import psutil

from fm_core.errors import MemoryBudgetError
from fm_core.options import Options
from fm_core.parallel.cgroups import memory_limits

MB = 10**6
_SMALLEST = 512 * MB
_INTERPRETER = 350 * MB  # Python with NumPy, Numba and Polars loaded
_DEFAULT_SHARE = 0.5
_LARGEST_BLOCK = 30 * MB  # past 32 MiB, the allocator maps fresh pages for every block
_BLOCK_GROWTH = 8  # a block of text takes up to this many times its size while it is parsed
_FEATURE_BYTES = 280  # its text, its hash slot, and two copies of a rank-16 FM's weights
_VALUE_BYTES = 200  # a value's tallies while they are merged


def _machine_memory() -> int:
    return min([psutil.virtual_memory().total, *memory_limits()])


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / MB:,.0f} MB"


@dataclass(frozen=True)
class Budget:
    memory: int
    threads: int

    @classmethod
    def of(cls, options: Options) -> "Budget":
        memory = options.memory
        if memory is not None and memory < _SMALLEST:
            raise MemoryBudgetError(
                f"Training needs a memory budget of at least {_size(_SMALLEST)}."
            )
        default = max(int(_machine_memory() * _DEFAULT_SHARE), _SMALLEST)
        return cls(memory or default, options.threads or joblib.cpu_count())

    @property
    def usable(self) -> int:
        return self.memory - _INTERPRETER

    @property
    def block_bytes(self) -> int:
        return min(_LARGEST_BLOCK, self.usable // (3 * _BLOCK_GROWTH * self.threads))

    @property
    def row_room(self) -> int:
        """For rows that wait in memory. The rest go to scratch files."""
        return max(0, self.usable // 2 - 400 * MB)

    @property
    def max_values(self) -> int:
        return self.usable // (2 * _VALUE_BYTES)

    @property
    def max_features(self) -> int:
        return self.usable // (2 * _FEATURE_BYTES)

    def times(self, size: float) -> int:
        """How many things of this size fit beside the waiting rows."""
        return int((self.usable - self.row_room) // max(size, 1))

    def require(self, size: float, what: str, advice: str) -> None:
        if not self.times(size):
            raise MemoryBudgetError(
                f"{what} would need {_size(size)} of memory, and the budget of "
                f"{_size(self.memory)} leaves it {_size(self.usable - self.row_room)}. "
                f"{advice}, or raise memory."
            )
