"""How this package compiles functions.

Kernels run without Numba's runtime, so they count no references and allocate nothing: callers
pass scratch space in. They check no bounds either: indices are validated where data enters.
"""

import fcntl
import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import overload, overload_method

Function = TypeVar("Function", bound=Callable[..., Any])

f32: Any = np.float32
intp: Any = np.intp
u64: Any = np.uint64  # as an index, it also skips Numba's check for negative values

# Not the full fastmath set, which assumes away the NaNs that mark missing values and divergence.
_OPTIONS: Any = {
    "fastmath": {"reassoc", "contract", "arcp", "afn", "nsz"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
INLINED: Any = {**_OPTIONS, "forceinline": True}


# Files whose helpers are compiled into the kernels of other files.
_SHARED_FILES = (
    "compiled/*.py", "dataset.py", "losses.py", "models/*.py",
    "solvers/rules.py", "solvers/learner.py",
)  # fmt: skip


def _shared_code_digest() -> str:
    package = Path(__file__).parents[1]
    paths = sorted(path for pattern in _SHARED_FILES for path in package.glob(pattern))
    return f"{zlib.crc32(b''.join(map(Path.read_bytes, paths))):08x}"


_SHARED_CODE = _shared_code_digest()
_method_names: set[str] = set()


class _QuickCache(FunctionCache):
    """Numba's own cache first imports the whole compiler and SciPy, which a hit never needs."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Two processes that save at once could file one signature's code under another.
        self._impl.locator.ensure_cache_path()
        with Path(self.cache_path, "kernels.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(signature, compiled)


def kernel(function: Function) -> Function:
    """Compile an entry point that releases the GIL, and cache it on disk."""
    # Numba's cache misses changes in imported files, but it names its files after the function.
    function.__qualname__ += f"_{_SHARED_CODE}"
    dispatcher: Any = njit(function, nogil=True, **_OPTIONS)
    dispatcher._cache = _QuickCache(function)
    return cast(Function, dispatcher)


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return cast(Function, njit(function, **INLINED))


def given_or(value: Any, default: Any) -> Any:
    """`default` where `value` is None. Kernels decide this while compiling."""
    return default if value is None else value


@overload(given_or, jit_options=INLINED, strict=False)
def _choose_given(value: Any, default: Any) -> Any:
    if value == types.none:
        return lambda value, default: default
    return lambda value, default: value


def compiled_methods(cls: Function) -> Function:
    """Let kernels call the methods of a NamedTuple.

    A kernel is compiled once for each class that it meets, so one loop serves every model and
    update rule at the speed of a hand-written copy.
    """
    for name, member in vars(cls).items():
        if callable(member) and not name.startswith("_") and name not in _method_names:
            _method_names.add(name)
            _expose(name, inspect.signature(member))
    return cls


def _expose(name: str, signature: inspect.Signature) -> None:
    def choose(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    cast(Any, choose).__signature__ = signature  # Numba passes arguments by this signature
    options: Any = {"jit_options": INLINED, "strict": False}
    overload_method(types.BaseNamedTuple, name, **options)(choose)
