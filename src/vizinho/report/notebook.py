"""Render sections as HTML for a notebook."""

from collections.abc import Iterable
from html import escape

from vizinho.report.sections import Cell, Section, Table

# Colors are translucent or inherited, so that they suit both light and dark themes.
_STYLESHEET = """<style>
.vizinho p {margin: .4em 0}
.vizinho div {overflow-x: auto}
.vizinho table {border-collapse: collapse; font-variant-numeric: tabular-nums; table-layout: auto}
.vizinho th, .vizinho td {padding: .3em .6em; text-align: right; white-space: nowrap}
.vizinho th {white-space: normal; vertical-align: bottom}
.vizinho tr {border-bottom: 1px solid #8883}
.vizinho .query {font-weight: 600; background: #8882}
.vizinho small, .vizinho .dim {opacity: .75}
.vizinho td small {display: inline-block; min-width: 3em; margin-left: .6em}
.vizinho .left {text-align: left; white-space: normal}
.vizinho .bold, .vizinho .title {font-weight: 600}
.vizinho .title {margin-top: 1.2em}
</style>"""


def add_stylesheet(html: str) -> str:
    """Wrap `html` in an element that includes the stylesheet."""
    return f'<div class="vizinho">{_STYLESHEET}{html}</div>'


def render_sections_html(sections: Iterable[Section]) -> str:
    """Return `sections` as a self-contained HTML fragment."""
    elements = []
    for section in sections:
        elements.append(f'<p class="title">{escape(section.title)}</p>')
        for block in section.blocks:
            elements.append(_render_table(block) if isinstance(block, Table) else f"<p>{escape(block)}</p>")
    return add_stylesheet("".join(elements))


def _render_table(table: Table) -> str:
    header = _render_row(table, "th", [Cell(name) for name in table.header])
    body = "".join(_render_row(table, "td", row) for row in table.rows)
    return f'<div tabindex="0"><table><thead>{header}</thead><tbody>{body}</tbody></table></div>'


def _render_row(table: Table, tag: str, cells: list[Cell]) -> str:
    elements = []
    for index, cell in enumerate(cells):
        alignment = "left" if index in table.text_columns else "right"
        elements.append(f'<{tag} class="{alignment} {cell.style}">{escape(cell.text)}</{tag}>')
    return f"<tr>{''.join(elements)}</tr>"
