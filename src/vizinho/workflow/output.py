"""Write an input file's cells back out, with result columns appended."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from vizinho.files.reading import Table, TableStream
from vizinho.files.writing import get_output_format, write_table
from vizinho.i18n.messages import Message
from vizinho.parsing.numbers import DecimalSeparator

#: Joins several names in one output cell.
NAME_SEPARATOR = "|"
#: Prepended to an input column that has the name of a result column.
RENAMED_INPUT_PREFIX = "input_"


class CsvStyle(NamedTuple):
    """The separators of a text output. A `separator` of None selects the default of the format."""

    separator: str | None = None
    decimal: DecimalSeparator = "."


def choose_csv_style(output: str, source: Table | TableStream) -> CsvStyle:
    """Keep the semicolons and decimal separator of `source` in a CSV file, so that its spreadsheet can open it.

    Standard output ("-") is read by programs, and always has the default style.
    """
    if output == "-" or not get_output_format(output).is_csv or source.separator != ";":
        return CsvStyle()
    has_decimal_point = any(column.decimal == "." for column in source.columns)
    return CsvStyle(";", "." if has_decimal_point else ",")


def write_in_source_style(
    frames: pl.DataFrame | Iterable[pl.DataFrame], output: str, source: Table | TableStream, row_count: int
) -> None:
    """Write `frames`, which have `row_count` rows in total, in the style from `choose_csv_style`."""
    style = choose_csv_style(output, source)
    write_table(frames, output, separator=style.separator, decimal=style.decimal, height=row_count)


def append_results(
    cells: pl.DataFrame, results: Mapping[str, pl.Series | NDArray], source_name: str, notes: list[str]
) -> pl.DataFrame:
    """Return `cells` followed by the columns in `results`.

    Scripts find the results by name, so in a name collision the input column is renamed. A note on that is
    appended to `notes`, unless an earlier batch already added it.
    """
    used_names = {*results, *cells.columns}
    new_names = {}
    for name in sorted(results.keys() & set(cells.columns)):
        new_name = RENAMED_INPUT_PREFIX + name
        while new_name in used_names:
            new_name += "_"
        new_names[name] = new_name

    if new_names:
        note = Message(
            "{source}: it has {old_names:list} already, which the output calls {new_names:list}.",
            source=source_name,
            old_names=list(new_names),
            new_names=list(new_names.values()),
        )
        if note not in notes:
            notes.append(note)
    return cells.rename(new_names).hstack(pl.DataFrame(results))


def join_selected_names(mask: NDArray[np.bool_], names: Sequence[str]) -> pl.Series:
    """For each row of `mask`, of shape (n_rows, len(names)), join the selected names. No selection gives null."""
    selected_names = [
        pl.when(pl.Series(is_selected)).then(pl.lit(name))
        for is_selected, name in zip(mask.T, names, strict=True)
    ]
    # This sets the length of the result even if `names` is empty.
    nulls = pl.repeat(None, len(mask), dtype=pl.String)
    joined = pl.select(pl.concat_str(nulls, *selected_names, separator=NAME_SEPARATOR, ignore_nulls=True))
    return joined.to_series().replace("", None)
