"""`vizinho explain`. Like `predict`, it does not import scikit-learn."""

from collections.abc import Iterable
from itertools import chain

from vizinho.cli.model_file import read_supervised_model
from vizinho.cli.paths import STANDARD_STREAM, check_table_output
from vizinho.cli.terminal import print_results, print_status, print_warnings
from vizinho.files.options import ReadOptions
from vizinho.i18n.messages import Message
from vizinho.report.explanation import Explanation
from vizinho.workflow.batches import open_query_file
from vizinho.workflow.comparables import iter_comparables, iter_explanations
from vizinho.workflow.output import write_in_source_style

#: Without `--top`, `--output` gets the k nearest training rows of each query, but at most this many.
_DEFAULT_MAX_NEIGHBOR_COUNT = 10


def run_explain(
    model_path: str,
    input_path: str,
    read_options: ReadOptions,
    device: str,
    row_ranges: list[range] | None,
    top: int | None,
    output: str | None,
) -> None:
    """Print the neighbours of the rows in `row_ranges` (all, if None), or write them to `output`."""
    if output is not None:
        check_table_output(output, [model_path, input_path])
    model = read_supervised_model(model_path, device)
    neighbor_count = top or min(model.fitted.voting_params.k, _DEFAULT_MAX_NEIGHBOR_COUNT)

    with open_query_file(input_path, read_options, model.origin.features) as stream:
        print_warnings(stream.notes)
        batches = iter_explanations(model, stream, row_ranges, neighbor_count)
        if output is not None:
            frames = iter_comparables(model, batches, neighbor_count)
            write_in_source_style(frames, output, stream, row_count=0)
        elif row_ranges is None:
            _print_explanations(batches, top)
        else:
            # A row number out of range must raise before anything is printed.
            _print_explanations(list(batches), top)

    if output not in (None, STANDARD_STREAM):
        print_status(Message("Wrote the nearest training rows to {output}.", output=output))


def _print_explanations(batches: Iterable[Explanation], top: int | None) -> None:
    explanations = chain.from_iterable(batches)
    print_results(explanation if top is None else explanation.head(top) for explanation in explanations)
