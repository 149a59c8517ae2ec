import numpy as np
import polars as pl
import pytest
from scipy.stats import f_oneway, rankdata, spearmanr

from vizinho.workflow.association import measure_association


def test_association_is_the_analysis_of_variance_of_ranks():
    rng = np.random.default_rng(0)
    column = rng.permutation(200)
    target = abs(column - 100) + rng.normal(0, 60, 200)
    ranks = rankdata(target)
    bins = [ranks[column // 20 == index] for index in range(10)]
    association = measure_association(pl.Series(column), pl.Series(target))
    assert association.p_value == pytest.approx(f_oneway(*bins).pvalue)
    within_variance = np.mean([values.var(ddof=1) for values in bins])
    assert association.adjusted_r2 == pytest.approx(1 - within_variance / ranks.var(ddof=1))


def test_trend_in_a_few_rows_is_a_rank_correlation():
    column = [1, 2, 3, 4, 5, 6, 7, 8]
    target = [2.0, 3.5, 3.0, 7.0, 5.0, 8.0, 9.5, 9.0]
    association = measure_association(pl.Series(column), pl.Series(target))
    assert association.p_value == pytest.approx(spearmanr(column, target).pvalue)


def test_two_classes_are_tested_as_an_indicator():
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=100)
    is_positive = rng.random(100) < 0.2 + 0.15 * groups
    association = measure_association(pl.Series(groups).cast(str), pl.Series(is_positive).cast(str))
    expected = f_oneway(*(is_positive[groups == group].astype(float) for group in range(4)))
    assert association.p_value == pytest.approx(expected.pvalue)


def test_sample_of_a_large_table_does_not_depend_on_the_row_order():
    rng = np.random.default_rng(0)
    column = pl.Series(np.arange(100_000))
    target = column + rng.normal(0, column.std(), len(column))
    association = measure_association(column, target)
    assert association.adjusted_r2 == pytest.approx(0.5, abs=0.03)
    assert measure_association(column.reverse(), target.reverse()) == pytest.approx(association)


def test_perfect_fit_of_a_few_rows_has_the_probability_of_a_sorted_permutation():
    column = pl.Series([1, 2, 3, 4])
    assert measure_association(column, column / 2).p_value == pytest.approx(2 / 24)
    assert measure_association(column, pl.Series(list("aabb"))).p_value == pytest.approx(2 / 6)
