"""The decorators with which this package compiles functions, and helpers for kernels' arguments.

Kernels run without Numba's runtime (NRT), so they count no references and cannot allocate. Callers
pass scratch space in. Kernels check no bounds either, because indices are validated where data
enters the package.
"""

import inspect
import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit, types
from numba.extending import overload, overload_method

from fm_core.jit.fallback import with_numba_cache

Function = TypeVar("Function", bound=Callable[..., Any])

f32: Any = np.float32
intp: Any = np.intp
u64: Any = np.uint64
"""Indexing with an unsigned integer also skips Numba's check for negative indices."""

_OPTIONS: Any = {
    "fastmath": {"reassoc", "contract", "arcp", "afn", "nsz"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
"""The full fastmath set would assume away the NaNs that mark missing values and divergence."""
INLINED: Any = {**_OPTIONS, "forceinline": True}
"""The Numba options for a function that is inlined into its callers."""

_method_names: set[str] = set()


def _select_cache() -> Callable[..., Any]:
    """Return our own caching compiler if it passes its self-test, and Numba's otherwise."""
    try:
        from fm_core.jit import cache

        cache.self_test(**_OPTIONS)
    except Exception as error:
        logging.getLogger(__name__).warning(
            "The kernel cache failed its self-test (%r). Using Numba's own, which loads more "
            "slowly and lacks the precompiled kernels.",
            error,
        )
        return with_numba_cache
    return cache.with_checked_cache


_compile_cached = _select_cache()


def kernel(function: Function) -> Function:
    """Compile an entry point that releases the GIL, and cache it on disk."""
    return cast(Function, _compile_cached(function, nogil=True, **_OPTIONS))


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it."""
    return cast(Function, njit(function, **INLINED))


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous, read-only view. Numba compiles a kernel again for each array type."""
    view = np.ascontiguousarray(array).view(np.ndarray)
    view.flags.writeable = False
    return view


def or_default(value: Any, default: Any) -> Any:
    """Return `value`, or `default` if it is None. In a kernel, this is decided at compile time."""
    return default if value is None else value


@overload(or_default, jit_options=INLINED, strict=False)
def _overload_or_default(value: Any, default: Any) -> Any:
    if value == types.none:
        return lambda value, default: default
    return lambda value, default: value


def compiled_methods(cls: Function) -> Function:
    """Let kernels call the public methods of a NamedTuple class.

    A kernel is compiled once for each class that it receives, and the methods are inlined. So one
    loop serves every model and optimizer at the speed of a hand-written copy.
    """
    for name, member in vars(cls).items():
        if callable(member) and not name.startswith("_") and name not in _method_names:
            _method_names.add(name)
            _register_method(name, inspect.signature(member))
    return cls


def _register_method(name: str, signature: inspect.Signature) -> None:
    """Tell Numba to look up this method name on the class of any NamedTuple.

    Numba passes arguments by the typing function's signature, so that is set to the method's.
    """

    def find_method(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    cast(Any, find_method).__signature__ = signature
    options: Any = {"jit_options": INLINED, "strict": False}
    overload_method(types.BaseNamedTuple, name, **options)(find_method)
