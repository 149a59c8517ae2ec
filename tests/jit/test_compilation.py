"""Tests of the kernel cache. Each runs scripts in subprocesses, on a copy of the package with an empty cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import vizinho

requires_xdg = pytest.mark.skipif(
    sys.platform != "linux", reason="sets the user's cache directory through XDG"
)

CHECK_MATRIX_SCRIPT = """
from vizinho.search.input_checks import check_matrix

try:
    check_matrix([[1e5]], "X", 1, copy=True)
    print("valid")
except ValueError:
    print("invalid")
"""

SMALL_SEARCH_SCRIPT = """
import numpy as np

from vizinho import KNNClassifier
from vizinho.search.refine import is_refine_compiled

X = np.random.default_rng(0).normal(size=(1000, 20))
y = X[:, 0] > 0
assert KNNClassifier().fit(X, y).score(X, y) > 0.8
print(is_refine_compiled())
"""

WARM_UP_SCRIPT = """
import gc

from numba.core.dispatcher import Dispatcher

from vizinho.cli.arguments import app
from vizinho.jit.compilation import _FaultTolerantCache

# `vizinho.cli.main` would freeze the garbage collector's objects, and so hide them from `gc.get_objects`.
assert not app(["warm-up"], standalone_mode=False)

dispatchers = [value for value in gc.get_objects() if type(value).__base__ is Dispatcher]
kernels = [dispatcher for dispatcher in dispatchers if isinstance(dispatcher._cache, _FaultTolerantCache)]
assert len(kernels) > 30
print(sorted(kernel.py_func.__name__ for kernel in kernels if not kernel.overloads))
"""

USER_FUNCTIONS_SCRIPT = """
import numba

from vizinho import Index

namespace = {}
exec("def add_one(value): return value + 1", namespace)
assert namespace["add_one"].__module__ is None


@numba.njit
def call_python(value):
    with numba.objmode(result="int64"):
        result = len(repr(value))
    return result


print(numba.njit(namespace["add_one"])(1), call_python(100))
"""


class ScriptResult(NamedTuple):
    stdout: str
    compiled: bool


@pytest.fixture
def package_directory(tmp_path):
    source_directory = Path(vizinho.__file__).parent
    return shutil.copytree(
        source_directory, tmp_path / "vizinho", ignore=shutil.ignore_patterns("__pycache__")
    )


def run_script(package_directory, script=CHECK_MATRIX_SCRIPT, **variables):
    """Run `script` on the package in `package_directory`, with additional environment `variables`."""
    environment = (
        os.environ | {"PYTHONPATH": str(package_directory.parent), "NUMBA_CACHE_DIR": ""} | variables
    )
    environment.pop("NUMBA_CACHE_LOCATOR_CLASSES", None)
    process = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    )
    return ScriptResult(process.stdout.strip(), compiled="compiling" in process.stderr)


def disable_cache_directories(package_directory):
    """Put a file at the path of each cache directory, and return the environment variables that this requires."""
    path = package_directory / "search" / "__pycache__"
    path.touch()
    return {"XDG_CACHE_HOME": str(path), "HOME": str(path)}


@pytest.mark.slow
def test_cache_is_invalidated_when_dependency_of_kernel_changes(package_directory):
    assert run_script(package_directory) == ScriptResult("valid", compiled=True)
    assert run_script(package_directory) == ScriptResult("valid", compiled=False)
    dependency = package_directory / "search" / "distance.py"
    dependency.write_text(dependency.read_text().replace("MAX_ABS_VALUE = 1e300", "MAX_ABS_VALUE = 1e3"))
    assert run_script(package_directory) == ScriptResult("invalid", compiled=True)


def test_user_functions_compile_without_warning_or_error(package_directory):
    assert run_script(package_directory, USER_FUNCTIONS_SCRIPT) == ScriptResult("2 3", compiled=False)


@pytest.mark.slow
@requires_xdg
def test_kernels_run_without_writable_cache_directory(package_directory):
    variables = disable_cache_directories(package_directory)
    for _ in range(2):
        assert run_script(package_directory, **variables) == ScriptResult("valid", compiled=True)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_truncated_cache_file_is_rebuilt(package_directory, suffix):
    run_script(package_directory)
    (cache_file,) = package_directory.rglob(f"*.{suffix}")
    cache_file.write_bytes(cache_file.read_bytes()[:40])
    assert run_script(package_directory) == ScriptResult("valid", compiled=True)
    assert run_script(package_directory) == ScriptResult("valid", compiled=False)


@pytest.mark.slow
def test_inaccessible_cache_index_is_ignored(package_directory):
    run_script(package_directory)
    (index_file,) = package_directory.rglob("*.nbi")
    index_file.unlink()
    index_file.mkdir()
    assert run_script(package_directory) == ScriptResult("valid", compiled=True)


@pytest.mark.slow
def test_small_first_search_compiles_no_filter(package_directory):
    assert run_script(package_directory, SMALL_SEARCH_SCRIPT) == ScriptResult("False", compiled=True)


@pytest.mark.slow
def test_warm_up_compiles_every_kernel(package_directory):
    """The cache must be empty, because loading a cached kernel does not load the kernels that it calls."""
    assert run_script(package_directory, WARM_UP_SCRIPT) == ScriptResult("[]", compiled=True)


@pytest.mark.slow
@requires_xdg
def test_warm_up_fails_without_writable_cache_directory(package_directory):
    with pytest.raises(subprocess.CalledProcessError) as error:
        run_script(package_directory, WARM_UP_SCRIPT, **disable_cache_directories(package_directory))
    assert "NUMBA_CACHE_DIR" in error.value.stderr
