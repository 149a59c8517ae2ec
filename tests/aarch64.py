"""Runs the kernels with NEON's tile sizes on this machine, and then cross-compiles their LLVM IR for aarch64."""

import os
import platform
import re
import sys
import tempfile

import numpy as np


def run_kernels():
    """Compile the kernels by running searches with every strategy."""
    import oracle

    from vizinho import KNNClassifier
    from vizinho.search.distance import MINKOWSKI, make_metric
    from vizinho.search.engine import Engine
    from vizinho.search.planner import STRATEGIES
    from vizinho.search.searcher import Queries

    points = np.random.default_rng(0).normal(size=(3000, 11))
    _, expected_indices = oracle.find_nearest(oracle.compute_distances(points[:50], points), 5)
    for strategy in STRATEGIES:
        engine = Engine(points, make_metric(MINKOWSKI, 2, np.ones(11)), 1, strategy)
        _, indices = engine.find_nearest(Queries(points[:50]), 5, 1)
        np.testing.assert_array_equal(indices, expected_indices)
    classifier = KNNClassifier(metric="mahalanobis").fit(points.round()[:, :3], points[:, 0] > 0)
    classifier.kneighbors(points[:9, :3])


def find_kernels():
    """Return the Numba dispatchers in the imported vizinho modules that Python can call."""
    from numba.core.dispatcher import Dispatcher

    modules = [module for name, module in sys.modules.items() if name.startswith("vizinho.")]
    dispatchers = {
        value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)
    }
    return [
        dispatcher for dispatcher in dispatchers if not dispatcher.targetoptions.get("no_cpython_wrapper")
    ]


def cross_compile_kernels():
    """Yield the name and the aarch64 assembly of each compiled kernel signature."""
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    target = binding.Target.from_triple("aarch64-unknown-linux-gnu")
    target_machine = target.create_target_machine("generic", "+neon")
    for kernel in find_kernels():
        for llvm_ir in kernel.inspect_llvm().values():
            assert "llvm.x86" not in llvm_ir, kernel
            module = binding.parse_assembly(re.sub(r"^target .*$", "", llvm_ir, flags=re.MULTILINE))
            module.triple = target_machine.triple
            module.data_layout = str(target_machine.target_data)
            yield kernel.py_func.__name__, target_machine.emit_assembly(module)


def main():
    # Numba cannot inspect code that it loads from a cache, so the cache must be empty.
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ |= {
            "NUMBA_CPU_NAME": "generic",
            "NUMBA_CPU_FEATURES": "",
            "NUMBA_CACHE_DIR": cache_directory,
        }
        import numba  # noqa: F401  # Numba must detect the real architecture before it is patched.

        platform.machine = lambda: "aarch64"
        run_kernels()
        kernels = list(cross_compile_kernels())
    assert any(
        name == "_scan_blocks" and re.search(r"fmla\s+v\d+\.4s", assembly) for name, assembly in kernels
    )
    print(f"{len(kernels)} kernels compile for aarch64, and the scan uses NEON.")


if __name__ == "__main__":
    main()
