"""Render sections with Rich, for a terminal or as plain text."""

from collections.abc import Iterable
from io import StringIO

import rich.table
from rich import box
from rich.console import Console, RenderableType, RenderResult
from rich.padding import Padding
from rich.text import Text

from vizinho.i18n.formatting import escape_text
from vizinho.i18n.messages import ParameterFormatter, render_message
from vizinho.report.sections import MAX_TEXT_LENGTH, Section, Table

#: The line width, in characters, for output that does not go to a terminal.
DEFAULT_WIDTH = 110
#: The indentation of a section's contents, in characters.
INDENT = 2
_UNLIMITED_WIDTH = 10_000


def render_sections(sections: Iterable[Section], format_parameter: ParameterFormatter) -> RenderResult:
    """Yield the renderables of `sections`. `format_parameter` formats the parameter names in their messages."""
    for index, section in enumerate(sections):
        if index:
            yield Text()
        yield Text(escape_text(render_message(section.title, format_parameter), MAX_TEXT_LENGTH), "bold")
        for block in section.blocks:
            renderable: RenderableType
            if isinstance(block, Table):
                renderable = _make_rich_table(block)
            else:
                renderable = Text(escape_text(render_message(block, format_parameter), None))
            yield Padding(renderable, (0, 0, 0, INDENT), expand=False)


def measure_width(table: Table) -> int:
    """Return the number of characters per line that `table` needs without wrapping."""
    return Console(width=_UNLIMITED_WIDTH).measure(_make_rich_table(table)).maximum


def render_plain_text(renderable: RenderableType) -> str:
    """Return `renderable` as text of `DEFAULT_WIDTH`, without colors or trailing spaces."""
    buffer = StringIO()
    Console(file=buffer, width=DEFAULT_WIDTH, color_system=None, force_jupyter=False).print(renderable)
    lines = [line.replace("\N{NO-BREAK SPACE}", " ").rstrip() for line in buffer.getvalue().splitlines()]
    return "\n".join(lines).rstrip()


def _make_rich_table(table: Table) -> rich.table.Table:
    left_padding = 0 if table.is_compact else 1
    rich_table = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, left_padding), header_style=""
    )
    # Everything is wrapped in `Text`, because Rich would parse "[bold]" in a plain string as markup.
    for index, name in enumerate(table.header):
        is_text = index in table.text_columns
        rich_table.add_column(Text(name), justify="left" if is_text else "right", overflow="fold")
    for row in table.rows:
        rich_table.add_row(*(Text(cell.text, cell.style.value) for cell in row))
    return rich_table
