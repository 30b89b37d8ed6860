"""How this package compiles functions.

Kernels run without Numba's runtime, so they count no references and allocate nothing: callers
pass scratch space in. They check no bounds either: indices are validated where data enters.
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
u64: Any = np.uint64  # as an index, it also skips Numba's check for negative values

# Not the full fastmath set, which assumes away the NaNs that mark missing values and divergence.
_OPTIONS: Any = {
    "fastmath": {"reassoc", "contract", "arcp", "afn", "nsz"},
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
INLINED: Any = {**_OPTIONS, "forceinline": True}

_method_names: set[str] = set()


def _select_cache() -> Callable[..., Any]:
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
