"""`Displayable`: the base class of results that print in a terminal and display in a notebook."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult

from vizinho.i18n.messages import Message, ParameterFormatter, format_keyword
from vizinho.report.evaluation_sections import make_evaluation_sections, make_missed_class_sections
from vizinho.report.fit_sections import make_fit_sections
from vizinho.report.notebook import render_sections_html
from vizinho.report.sections import Section
from vizinho.report.summaries import EvaluationSummary, FitSummary
from vizinho.report.terminal import DEFAULT_WIDTH, INDENT, render_plain_text, render_sections

type Summary = EvaluationSummary | FitSummary


class Displayable[SummaryT: Summary](ABC):
    """A result that is displayed from its summary."""

    @abstractmethod
    def _summarize(self) -> SummaryT:
        """Return the data to display. It is private, to keep it out of the results' public API."""

    def __rich__(self) -> "TerminalView":
        return TerminalView(self, format_keyword)

    def __repr__(self) -> str:
        return render_plain_text(self)

    def _repr_html_(self) -> str:
        return render_sections_html(_make_sections(self._summarize(), DEFAULT_WIDTH))


#: A `ClassEvaluation` or a `ValueEvaluation`. This package cannot import them, because they import it.
type EvaluationLike = Displayable[EvaluationSummary]


def get_summary[SummaryT: Summary](result: Displayable[SummaryT]) -> SummaryT:
    """Return the summary of `result`."""
    return result._summarize()  # noqa: SLF001


@dataclass(frozen=True)
class TerminalView:
    """A Rich renderable of `result`, in which `format_parameter` formats the parameter names."""

    result: Displayable[Summary]
    format_parameter: ParameterFormatter

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        sections = _make_sections(get_summary(self.result), options.max_width - INDENT)
        return render_sections(sections, self.format_parameter)


def _make_sections(summary: Summary, width: int) -> list[Section]:
    """Lay out `summary` for lines of `width` characters."""
    if isinstance(summary, FitSummary):
        sections = make_missed_class_sections(summary.evaluation) + make_fit_sections(summary, width)
    else:
        sections = make_missed_class_sections(summary) + make_evaluation_sections(summary, width)
    if summary.warnings:
        sections.append(Section(Message("Warnings"), summary.warnings))
    return sections
