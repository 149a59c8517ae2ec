"""Decorators that compile kernels with Numba, and the on-disk cache of the compiled code."""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher

from vizinho.i18n.messages import Message

#: A kernel bound to its arguments. Each call runs the kernel on the current contents of the arrays.
KernelCall = partial[Any]

# Kernels do not allocate memory, so they disable Numba's runtime (NRT) and its atomic reference counting.
_KERNEL_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
}
_FUNCTION_OPTIONS: dict[str, Any] = _KERNEL_OPTIONS | {"no_cpython_wrapper": True}
INLINE_OPTIONS: Any = _FUNCTION_OPTIONS | {"forceinline": True}

_JIT_IMPORT_PATTERN = re.compile(rb"vizinho\.jit\.(compilation|cpu|vectors)")
_DIGEST_LENGTH = 12

#: The dispatchers that `jit_kernel` made. Numba reports every compilation in the process, including other packages'.
_KERNELS: list[Dispatcher] = []


@cache
def _hash_kernel_sources() -> str:
    """Return a digest of the files that kernels can depend on: this package and the modules that import it."""
    jit_directory = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted(jit_directory.parent.rglob("*.py")):
        source = path.read_bytes()
        if path.parent == jit_directory or _JIT_IMPORT_PATTERN.search(source):
            digest.update(source)
    return digest.hexdigest()[:_DIGEST_LENGTH]


class _FaultTolerantCache(FunctionCache):
    """A Numba cache that treats a corrupt or unwritable file as a cache miss."""

    def load_overload(self, sig: object, target_context: BaseContext) -> CompileResult | None:
        try:
            return super().load_overload(sig, target_context)
        except Exception:  # Unpickling a corrupt file can raise any exception.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: object, data: CompileResult) -> None:
        with suppress(Exception):
            super().save_overload(sig, data)

    def has_overloads(self) -> bool:
        """Return whether the cache index lists at least one compiled signature."""
        with suppress(Exception):
            return bool(self._cache_file._load_index())  # noqa: SLF001
        return False


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It is compiled on its first call and cached on disk."""
    # Numba invalidates a cache entry only when the file that defines the function changes. It names cache files
    # after the function, so a digest in the name also invalidates them when a dependency changes.
    function.__qualname__ += f"_{_hash_kernel_sources()}"
    dispatcher = numba.njit(**_KERNEL_OPTIONS)(function)
    with suppress(RuntimeError):  # Raised if no cache directory is writable.
        dispatcher._cache = _FaultTolerantCache(function)  # noqa: SLF001  # The attribute that `cache=True` sets.
    _KERNELS.append(dispatcher)
    return dispatcher


def jit_function(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls."""
    return numba.njit(**_FUNCTION_OPTIONS)(function)


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile a function that is inlined into its compiled callers, so that its vectors stay in registers."""
    return numba.njit(**INLINE_OPTIONS)(function)


def is_cached(kernel: Dispatcher) -> bool:
    """Return whether `kernel` is cached on disk for at least one signature."""
    kernel_cache = getattr(kernel, "_cache", None)
    return isinstance(kernel_cache, _FaultTolerantCache) and kernel_cache.has_overloads()


def resolve_overload(call: KernelCall) -> KernelCall:
    """Bind `call` to the overload for its argument types, which saves microseconds of dispatch on every call."""
    dispatcher: Any = call.func
    argument_types = tuple(numba.typeof(argument) for argument in call.args)
    return partial(dispatcher.compile(argument_types), *call.args)


class _CompilationLogger(event.Listener):
    """Logs one warning, when the process first compiles a kernel, to explain the delay."""

    has_logged = False

    def on_start(self, event: event.Event) -> None:
        if not self.has_logged and event.data["dispatcher"] in _KERNELS:
            self.has_logged = True
            logging.getLogger("vizinho").warning(
                Message("vizinho: compiling for this CPU; later runs skip this step.")
            )

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationLogger())
