"""Tests of whether the numbers in a row are column names, such as years, instead of data."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import polars as pl

from vizinho.files.formats.rows import Row, parse_numeric_cells

_YEAR_RANGE = range(1900, 2101)


def has_numeric_names(row: Row, data_rows: Sequence[Row]) -> bool:
    """Return whether the numbers in `row` are column names.

    They are if they are evenly spaced, as 10, 20, 30 is. Other ordered numbers, and years, must also be outliers
    in their columns of `data_rows`.
    """
    columns = sorted(row.numeric_columns)
    values = parse_numeric_cells([row.cells[column] for column in columns])
    steps = [right - left for left, right in pairwise(values)]
    is_ordered = all(step > 0 for step in steps) or set(steps) == {-1}
    is_evenly_spaced = is_ordered and len(set(steps)) == 1
    # Any two numbers are evenly spaced, so a pair must be consecutive years.
    if is_evenly_spaced and (len(steps) > 1 or (steps == [1] and _are_years(values))):
        return True
    return (is_ordered or _are_years(values)) and _are_outliers(values, columns, data_rows)


def has_numeric_subheadings(row: Row) -> bool:
    """Return whether the numbers in `row` are years, or a sequence that repeats, as it would under each group."""
    values = parse_numeric_cells([row.cells[column] for column in sorted(row.numeric_columns)])
    sequence = list(dict.fromkeys(values))
    repeat_count = len(values) // len(sequence)
    return _are_years(values) or (min(len(sequence), repeat_count) > 1 and values == sequence * repeat_count)


def _are_years(values: Iterable[float]) -> bool:
    return all(value in _YEAR_RANGE for value in values)


def _are_outliers(values: list[float], columns: list[int], data_rows: Sequence[Row]) -> bool:
    """Return whether most `values` lie far outside the range of their `columns` in `data_rows`."""
    if not data_rows:
        return False
    ranges = _compute_column_ranges(data_rows, columns)
    outlier_count = 0
    for column, value in zip(columns, values, strict=True):
        if column not in ranges:
            outlier_count += 1
            continue
        minimum, maximum = ranges[column]
        # A few rows underestimate a column's range, so the margin also grows with the column's magnitude.
        margin = max(maximum - minimum, abs(maximum) / len(data_rows))
        if not minimum - margin <= value <= maximum + margin:
            outlier_count += 1
    return 2 * outlier_count > len(columns)


def _compute_column_ranges(rows: Sequence[Row], columns: list[int]) -> dict[int, tuple[float, float]]:
    """Return the minimum and maximum of each of `columns` that has a number in `rows`."""
    cell_columns = []
    cells = []
    for column in columns:
        for row in rows:
            if column in row.numeric_columns:
                cell_columns.append(column)
                cells.append(row.cells[column])
    frame = pl.DataFrame({"column": cell_columns, "value": parse_numeric_cells(cells)})
    ranges = frame.group_by("column").agg(minimum=pl.col("value").min(), maximum=pl.col("value").max())
    return {column: (minimum, maximum) for column, minimum, maximum in ranges.iter_rows()}
