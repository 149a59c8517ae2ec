"""Tests that no score exceeds its upper bound under a GPU's arithmetic.

The interpreter multiplies matrices in plain float32, which would hide a bound that is too tight. These tests replace
its product with models of a tensor core. On a GPU, the hardware is used instead.
"""

import numpy as np
import pytest
import triton
from search.test_engine import DATA_GENERATORS, compute_exact_distances
from triton.runtime import interpreter

from vizinho.search.distance import COSINE, GOWER, MINKOWSKI, make_metric, make_queries
from vizinho.search.engine import Engine
from vizinho.search.filters.base import FilterRequest
from vizinho.search.filters.candidate_buffer import compute_score_bound
from vizinho.search.gpu import products

ROW_COUNT = 16
FLOAT32_BITS = 24
requires_interpreter = pytest.mark.skipif(
    not triton.knobs.runtime.interpret, reason="the hardware's rounding cannot be replaced"
)


def truncate_bits(values, bit_count, reference=None, rounding=np.trunc):
    """Keep `bit_count` bits of each value, counted from the leading bit of `reference` or else of the value."""
    _, exponents = np.frexp(values if reference is None else reference)
    unit = np.ldexp(1.0, exponents - bit_count)
    return rounding(values / unit) * unit


def multiply_like_tensor_core(left, right, sums, group_size=2, input_bits=11, input_rounding=np.trunc):
    """Return `sums + left @ right`, with inputs rounded as in TF32, and every term and partial sum truncated.

    Two products at a time and no guard bit is the worst case of the proof. Real tensor cores are more accurate.
    """
    left = truncate_bits(left.astype(float), input_bits, rounding=input_rounding)
    right = truncate_bits(right.astype(float), input_bits, rounding=input_rounding)
    for start in range(0, len(right), group_size):
        group = slice(start, start + group_size)
        terms = np.concatenate([sums[None], left.T[group, :, None] * right[group, None]])
        terms = truncate_bits(terms, FLOAT32_BITS, np.abs(terms).max(axis=0))
        sums = truncate_bits(terms.sum(axis=0), FLOAT32_BITS)
    return sums


@pytest.fixture
def emulate_tensor_core(monkeypatch):
    """A function that replaces the interpreter's matrix product with `multiply_like_tensor_core`."""

    def patch_interpreter(**model_params):
        def create_dot(self, left, right, sums, *options):
            for operand in (left.data, right.data):
                assert not operand[np.abs(operand) < 2.0**-14].any(), "a subnormal reached the tensor core"
            rows = slice(ROW_COUNT)  # The rest of the tile is padding.
            out = np.zeros_like(sums.data)
            out[rows, rows] = multiply_like_tensor_core(
                left.data[rows], right.data[:, rows], sums.data[rows, rows], **model_params
            )
            return interpreter.TensorHandle(out, sums.dtype.scalar)

        monkeypatch.setattr(interpreter.InterpreterBuilder, "create_dot", create_dot)

    return patch_interpreter


@pytest.fixture
def keep_duplicates(monkeypatch):
    """Keeps the repeated rows of zeros, so that the normalisation stays centred at 0."""
    monkeypatch.setattr("vizinho.search.engine.find_duplicates", lambda values: None)


def count_violations(points, queries, metric):
    """Return the number of pairs whose score exceeds its upper bound."""
    engine = Engine(np.ascontiguousarray(points), metric, 1, device="cuda")
    distances = compute_exact_distances(engine, queries)
    request = FilterRequest(make_queries(metric, queries), np.full(len(queries), np.inf), 0, 2048, False)
    buffers = engine.filter.find_candidates(request, 1)
    assert (np.sort(buffers.indices) == np.arange(distances.shape[1])).all()

    violation_count = 0
    for query_index, query_distances in enumerate(distances):
        slack = float(buffers.slacks[query_index])
        for score, index in zip(buffers.scores[query_index], buffers.indices[query_index], strict=True):
            upper_bound = compute_score_bound(metric, buffers.bound, slack, query_distances[index], 0.0)
            if not float(score) <= upper_bound:  # NaN is a violation too.
                violation_count += 1
    return violation_count


def count_self_query_violations(X, kind=MINKOWSKI, power=2):
    """Query rows against themselves too, where the bound is almost 0 and the whole score is rounding error."""
    return count_violations(X[:ROW_COUNT], X[-ROW_COUNT:], make_metric(kind, power, np.ones(X.shape[1])))


def make_worst_truncation_rows(feature_count=768):
    """Return rows, exact in float16, whose small products each lose almost the whole last bit of the sum."""
    X = np.zeros((ROW_COUNT, feature_count))
    X[:2] = np.float16(2.0**-11.5 * 0.999)
    X[:2, 0] = 1
    X[1] *= -1
    return X


def make_worst_rounding_rows(feature_count=40):
    """Return pairs that float16 rounds apart by almost half the last bit in every feature."""
    X = np.zeros((ROW_COUNT, feature_count))
    X[0] = 1 + 2.0**-11 + 1e-6
    X[1] = (1 + 2.0**-11 - 1e-6) / 2
    X[:2, 0] = 2
    X[2:4] = -X[:2]
    return X


@pytest.mark.parametrize("distribution", DATA_GENERATORS)
@pytest.mark.parametrize(
    ("feature_count", "kind", "model_params"),
    [
        (9, MINKOWSKI, {}),
        (200, MINKOWSKI, {"group_size": 16, "input_rounding": np.rint}),
        (40, COSINE, {"group_size": 4}),
    ],
)
def test_product_scores_are_within_bound(
    distribution, feature_count, kind, model_params, emulate_tensor_core
):
    emulate_tensor_core(**model_params)
    X = DATA_GENERATORS[distribution](np.random.default_rng(2), (ROW_COUNT + 6, feature_count))
    assert count_self_query_violations(X, kind) == 0


@pytest.mark.usefixtures("keep_duplicates")
@pytest.mark.parametrize("make_rows", [make_worst_truncation_rows, make_worst_rounding_rows])
def test_worst_case_product_scores_are_within_bound(make_rows, emulate_tensor_core):
    emulate_tensor_core()
    assert count_self_query_violations(make_rows()) == 0


@requires_interpreter
@pytest.mark.usefixtures("keep_duplicates")
def test_emulation_detects_too_tight_bound(emulate_tensor_core, monkeypatch):
    monkeypatch.setattr(products, "UNIT_ROUNDOFF", products.UNIT_ROUNDOFF / 4)
    assert count_self_query_violations(make_worst_truncation_rows()) == 0
    emulate_tensor_core()
    assert count_self_query_violations(make_worst_truncation_rows()) > 0


@requires_interpreter
def test_emulation_detects_lost_input_bit(emulate_tensor_core):
    emulate_tensor_core(input_bits=10)
    assert count_self_query_violations(np.random.default_rng(3).normal(size=(ROW_COUNT, 9))) > 0


@pytest.mark.parametrize("distribution", DATA_GENERATORS)
@pytest.mark.parametrize(("feature_count", "power"), [(8, 2), (17, 1)])
def test_difference_scores_are_within_bound(distribution, feature_count, power):
    X = DATA_GENERATORS[distribution](np.random.default_rng(4), (ROW_COUNT + 6, feature_count))
    assert count_self_query_violations(X, power=power) == 0


@pytest.mark.parametrize(("kind", "power"), [(GOWER, 1), (MINKOWSKI, 1), (MINKOWSKI, 2)])
@pytest.mark.parametrize(("numeric_count", "nominal_count"), [(2, 3), (9, 3), (0, 9)])
def test_bound_holds_with_nominal_features_and_missing_values(
    kind, power, numeric_count, nominal_count, emulate_tensor_core
):
    emulate_tensor_core()
    rng = np.random.default_rng(5)
    X_numeric = rng.random((ROW_COUNT + 6, numeric_count))
    X_nominal = rng.integers(np.resize([2, 7, 500], nominal_count), size=(ROW_COUNT + 6, nominal_count))
    X = np.hstack([X_numeric, X_nominal])
    weights = rng.dirichlet(np.ones(X.shape[1]))
    points = X[:ROW_COUNT].copy()
    queries = X[-ROW_COUNT:]
    queries[-2:, -2] = -1  # An unseen category.
    if kind == GOWER:
        missing_rates = np.linspace(0, 1, ROW_COUNT)[:, None]
        queries[rng.random(queries.shape) < missing_rates] = np.nan
    metric = make_metric(kind, power, weights, nominal_count=nominal_count, weight_fractions=weights)
    assert count_violations(points, queries, metric) == 0
