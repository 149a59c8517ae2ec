"""Compares the GPU search with torch's tiled matrix product plus topk, and with the CPU search.

Every implementation starts from float32 arrays on the host, and ends with neighbours on the host. Times are medians
of interleaved repeats. Agreement is the fraction of queries whose neighbours, in order, are the exact ones.
"""

import argparse
import sys
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from vizinho import Index
from vizinho.jit.threads import resolve_thread_count
from vizinho.search.gpu.device import Device

#: The numbers of queries and rows in a tile. Each torch variant uses its fastest shape.
TILE_SHAPES = [(512, 1 << 20), (2048, 1 << 18), (16384, 1 << 15)]
TORCH_PRECISIONS = {"torch float32": "ieee", "torch TF32": "tf32"}
VIZINHO_GPU = "vizinho cuda"
VIZINHO_CPU = "vizinho cpu"


class Measurement(NamedTuple):
    total_seconds: float
    query_seconds: float
    indices: np.ndarray


class TorchIndex:
    """Brute-force Euclidean search by tiled matrix products."""

    def __init__(self, points, device, precision, tile_shape):
        self.precision = precision
        self.tile_queries, self.tile_rows = tile_shape
        self.points = torch.from_numpy(points).to(device.torch_device)
        self.squared_norms = torch.linalg.vector_norm(self.points, dim=1) ** 2

    def query(self, queries, k):
        torch.backends.cuda.matmul.fp32_precision = self.precision
        queries = torch.from_numpy(queries).to(self.points.device)
        results = [self._query_batch(batch, k) for batch in queries.split(self.tile_queries)]
        scores = torch.cat([batch_scores for batch_scores, _ in results])
        indices = torch.cat([batch_indices for _, batch_indices in results])
        distances = (scores + queries.square().sum(1, keepdim=True)).clamp(min=0).sqrt()
        return distances.cpu().numpy(), indices.cpu().numpy()

    def _query_batch(self, queries, k):
        scores = []
        indices = []
        for start in range(0, len(self.points), self.tile_rows):
            rows = slice(start, start + self.tile_rows)
            tile = torch.addmm(self.squared_norms[rows], queries, self.points[rows].T, alpha=-2)
            nearest = tile.topk(min(k, tile.shape[1]), largest=False, sorted=False)
            scores.append(nearest.values)
            indices.append(nearest.indices + start)
        nearest = torch.cat(scores, 1).topk(k, largest=False)
        return nearest.values, torch.cat(indices, 1).gather(1, nearest.indices)


def measure_search(build_index, points, queries, k, device):
    start_time = time.perf_counter()
    index = build_index(points)
    device.synchronize_stream()
    query_start_time = time.perf_counter()
    _, indices = index.query(queries, k)
    end_time = time.perf_counter()
    return Measurement(end_time - start_time, end_time - query_start_time, indices)


def compare_implementations(points, queries, k, repeat_count, device):
    """Print one case's table, and return whether the GPU found the CPU's neighbours."""
    measure = partial(measure_search, points=points, queries=queries, k=k, device=device)

    def time_query(build_index):
        return min(measure(build_index).query_seconds for _ in range(2))

    builders = {VIZINHO_GPU: partial(Index, device="cuda"), VIZINHO_CPU: Index}
    for name, precision in TORCH_PRECISIONS.items():
        variants = [
            partial(TorchIndex, device=device, precision=precision, tile_shape=shape) for shape in TILE_SHAPES
        ]
        builders[name] = min(variants, key=time_query)

    # This untimed run also compiles the kernels.
    indices = {name: measure(build_index).indices for name, build_index in builders.items()}
    samples = {name: [] for name in builders}
    for _ in range(repeat_count):
        for name, build_index in builders.items():
            measurement = measure(build_index)
            samples[name].append((measurement.total_seconds, measurement.query_seconds))
    seconds = {name: np.median(samples[name], axis=0) for name in builders}

    print(f"\n{len(points):,} x {points.shape[1]}, {len(queries):,} queries, k = {k}")
    print(f"{'':16}{'build + query':>16}{'query':>14}{'agreement':>12}")
    for name, (total_seconds, query_seconds) in seconds.items():
        agreement = (indices[name] == indices[VIZINHO_CPU]).all(axis=1).mean()
        print(f"{name:16}{1e3 * total_seconds:13.1f} ms{1e3 * query_seconds:11.1f} ms{agreement:12.2%}")
    torch_seconds = np.min([seconds[name] for name in TORCH_PRECISIONS], axis=0)
    total_speedup, query_speedup = torch_seconds / seconds[VIZINHO_GPU]
    print(f"{'speedup':16}{total_speedup:15.2f}x{query_speedup:13.2f}x")
    return np.array_equal(indices[VIZINHO_GPU], indices[VIZINHO_CPU])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, nargs="+", default=[32, 128, 768])
    parser.add_argument("--queries", type=int, default=10_000)
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    try:
        device = Device()
    except RuntimeError as error:
        sys.exit(str(error))

    device_name = (
        torch.cuda.get_device_name() if device.is_cuda else "Triton's interpreter (times are meaningless)"
    )
    print(f"{device_name}; {resolve_thread_count(-1)} CPU threads; torch {torch.__version__}")
    for feature_count in options.columns:
        shape = (options.rows + options.queries, feature_count)
        points, queries = np.split(
            np.random.default_rng(0).standard_normal(shape, np.float32), [options.rows]
        )
        if not compare_implementations(points, queries, options.k, options.repeats, device):
            sys.exit("The GPU and the CPU found different neighbours.")


if __name__ == "__main__":
    main()
