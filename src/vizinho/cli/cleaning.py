"""`vizinho impute` and `vizinho outliers`."""

from vizinho.cli.parsers import parse_missing
from vizinho.cli.paths import STANDARD_STREAM, check_table_output
from vizinho.cli.terminal import print_row_count, print_status, print_warnings
from vizinho.files.options import ReadOptions
from vizinho.workflow.cleaning import ScreenedFile, screen_file, write_imputed, write_outliers


def read_input(
    input_path: str,
    output: str,
    read_options: ReadOptions,
    drop: list[str] | None,
    keep: list[str] | None,
    categorical: list[str] | None,
    numeric: list[str] | None,
    missing: list[str] | None,
) -> ScreenedFile:
    """Check `output`, read the table at `input_path`, and print the reader's warnings."""
    check_table_output(output, [input_path])
    column_options: ReadOptions = {
        "categorical": categorical or (),
        "numeric": numeric or (),
        "unused": drop or (),
        "missing": parse_missing(missing),
    }
    table = screen_file(input_path, read_options | column_options, keep or ())
    print_warnings(table.notes)
    return table


def run_impute(table: ScreenedFile, output: str, k: int) -> None:
    """Write `table` to `output` with its missing values imputed, and print a summary."""
    summary = write_imputed(table, output, k)
    _print_summary(summary, len(table.X), output)


def run_outliers(table: ScreenedFile, output: str, k: int | None, contamination: float | None) -> None:
    """Write `table` to `output` with the outlier score of each row, and print a summary."""
    summary = write_outliers(table, output, k, contamination)
    _print_summary(summary, len(table.X), output)


def _print_summary(summary: list[str], row_count: int, output: str) -> None:
    for line in summary:
        print_status(line)
    if output != STANDARD_STREAM:
        print_row_count(row_count, output)
