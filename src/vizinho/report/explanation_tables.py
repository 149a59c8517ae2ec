"""Render the formatted tables of an explanation with Rich or as HTML."""

from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table
from rich.text import Text

from vizinho.i18n.formatting import format_percent
from vizinho.report.notebook import add_stylesheet

#: The number of characters between two columns.
COLUMN_GAP = 2
#: The number of characters reserved for a contribution, as in " 100%".
CONTRIBUTION_WIDTH = 5
#: A terminal highlights contributions of at least this fraction.
MIN_HIGHLIGHTED_CONTRIBUTION = 0.3
#: The opacity of the HTML background of a cell that contributes the whole distance.
MAX_CELL_OPACITY = 0.45


class NeighborCell(NamedTuple):
    """A neighbor's value and, for a feature, that feature's fraction of the distance."""

    text: str
    contribution: float | None = None


class NeighborColumn(NamedTuple):
    """A column with the query's value, followed by one cell per neighbor."""

    name: str
    query_text: str
    cells: list[NeighborCell]

    @property
    def has_contributions(self) -> bool:
        return any(cell.contribution is not None for cell in self.cells)


class QueryTable(NamedTuple):
    """The explanation of one query. Its first column has the row numbers. Control characters are already escaped."""

    title: str
    vote_description: str
    columns: list[NeighborColumn]
    footnote: str


@dataclass(frozen=True)
class ExplanationView:
    """The tables of some queries, and a sentence on the omitted queries if there are any."""

    tables: list[QueryTable]
    omitted_note: str | None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for index, table in enumerate(self.tables):
            if index:
                yield Text()
            yield Text(table.title, "bold")
            yield Text(table.vote_description)
            for columns in _wrap_columns(table.columns, options.max_width):
                yield Text()
                yield _make_rich_table(columns)
            yield Text(f"\n{table.footnote}", "dim")
        if self.omitted_note is not None:
            yield Text(f"\n{self.omitted_note}")

    def render_html(self, print_width: int | None = None) -> str:
        """Return an HTML fragment.

        Paper cannot scroll, so with a `print_width` each table has a second copy, wrapped to that many characters.
        """
        elements = []
        for table in self.tables:
            elements.append(
                f"<p><strong>{escape(table.title)}</strong><br>{escape(table.vote_description)}</p>"
            )
            elements.append(f'<div tabindex="0">{_render_table(table.columns)}</div>')
            if print_width is not None:
                wrapped = "".join(map(_render_table, _wrap_columns(table.columns, print_width)))
                elements.append(f'<aside class="print-only">{wrapped}</aside>')
            elements.append(f"<p><small>{escape(table.footnote)}</small></p>")
        if self.omitted_note is not None:
            elements.append(f"<p>{escape(self.omitted_note)}</p>")
        return add_stylesheet("".join(elements))


def _wrap_columns(columns: list[NeighborColumn], width: int) -> list[list[NeighborColumn]]:
    """Split `columns` into tables of at most `width` characters. Each table repeats the row numbers."""
    row_numbers, *other_columns = columns
    row_numbers_width = _measure_column(row_numbers)
    tables = [[row_numbers]]
    table_width = row_numbers_width
    for column in other_columns:
        column_width = COLUMN_GAP + _measure_column(column)
        if table_width + column_width > width and len(tables[-1]) > 1:
            tables.append([row_numbers])
            table_width = row_numbers_width
        tables[-1].append(column)
        table_width += column_width
    return tables


def _measure_column(column: NeighborColumn) -> int:
    return max(cell_len(text.plain) for text in _make_rich_cells(column))


def _make_rich_cells(column: NeighborColumn) -> list[Text]:
    """Return the header, the query's value and the neighbors' values, with the contributions to their right."""
    # Rich would strip ordinary spaces, and the query's value would not line up with those below it.
    padding = "\N{NO-BREAK SPACE}" * CONTRIBUTION_WIDTH if column.has_contributions else ""
    texts = [Text(column.name), Text.assemble((column.query_text, "bold"), padding)]
    for cell in column.cells:
        text = Text(cell.text)
        if cell.contribution is not None:
            style = "cyan" if cell.contribution >= MIN_HIGHLIGHTED_CONTRIBUTION else "dim"
            text.append(format_percent(cell.contribution, 0).rjust(CONTRIBUTION_WIDTH), style)
        texts.append(text)
    return texts


def _make_rich_table(columns: list[NeighborColumn]) -> Table:
    # The box takes one character of the gap.
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, COLUMN_GAP - 1), pad_edge=False)
    header, *rows = zip(*map(_make_rich_cells, columns), strict=True)
    for name in header:
        table.add_column(name, justify="right", overflow="fold")
    for row in rows:
        table.add_row(*row)
    return table


def _render_table(columns: list[NeighborColumn]) -> str:
    header = ""
    query_row = ""
    for column in columns:
        header += f"<th>{escape(column.name).replace('_', '_<wbr>')}</th>"
        # An empty element lines the query's value up with those that are followed by a contribution.
        padding = "<small></small>" if column.has_contributions else ""
        query_row += f"<td>{escape(column.query_text)}{padding}</td>"
    rows = zip(*(column.cells for column in columns), strict=True)
    body = "".join(f"<tr>{''.join(map(_render_cell, row))}</tr>" for row in rows)
    return f'<table><thead><tr>{header}</tr></thead><tbody><tr class="query">{query_row}</tr>{body}</tbody></table>'


def _render_cell(cell: NeighborCell) -> str:
    if cell.contribution is None:
        return f"<td>{escape(cell.text)}</td>"
    opacity = MAX_CELL_OPACITY * cell.contribution
    return (
        f'<td style="background: rgba(42, 120, 214, {opacity:.2f})">'
        f"{escape(cell.text)}<small>{escape(format_percent(cell.contribution, 0))}</small></td>"
    )
