"""`vizinho fit`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from vizinho.cli.cluster import connect_to_cluster
from vizinho.cli.paths import check_output_paths
from vizinho.cli.terminal import format_option, print_json, print_results, print_status, print_warnings
from vizinho.files.atomic import atomic_write
from vizinho.files.parquet_directory import scan_parquet_directory
from vizinho.i18n.messages import Message
from vizinho.workflow.auto_fit import auto_fit
from vizinho.workflow.result import FitResult, check_report_path


def run_fit(
    train_path: str,
    target: str,
    *,
    model_path: str | None,
    report_path: str | None,
    scheduler: str | None,
    as_json: bool,
    **params: Any,
) -> None:
    """Call `auto_fit` with `params`, save the model and the report, and print the result."""
    check_output_paths([model_path, report_path], [train_path, params["test"]])
    if report_path:
        check_report_path(report_path)
        if scheduler:
            raise ValueError(
                Message("--report does not work on shards. Leave it out, or fit without --scheduler.")
            )

    # `auto_fit` reports some warnings before it starts the search. They are also the first of the result's.
    printed_warnings: list[str] = []

    def print_early_warnings(notes: list[str]) -> None:
        printed_warnings.extend(notes)
        print_warnings(notes)

    with connect_to_cluster(scheduler):
        source = scan_parquet_directory(train_path) if scheduler else train_path
        result = auto_fit(
            source, target, return_train_score=bool(report_path), on_notes=print_early_warnings, **params
        )
        _save_outputs(result, model_path, report_path)

    if as_json:
        print_json(result.to_json())
        notes = result.notes
    else:
        print_results([replace(result, notes=[])])
        notes = result.cautions
    # The remaining warnings concern the results, so they are printed after them.
    print_warnings(notes[len(printed_warnings) :])

    if model_path:
        print_status(_describe_saved_model(result, model_path, is_sharded=bool(scheduler)))
    if report_path:
        print_status(Message("Saved the report to {path}.", path=report_path))


def _save_outputs(result: FitResult, model_path: str | None, report_path: str | None) -> None:
    """Write the report and the model. The report's file appears only if the model was saved too."""
    with ExitStack() as stack:
        if report_path:
            page = result.page(format_option)
            report_file = stack.enter_context(atomic_write(Path(report_path).expanduser()))
            report_file.write(page.encode())
        if model_path:
            result.model.save(model_path)


def _describe_saved_model(result: FitResult, path: str, *, is_sharded: bool) -> str:
    """Return the status message, which names the training data that the model file contains."""
    origin = result.model.origin_
    if origin is not None and origin.ids is not None:
        return Message(
            "Saved the model, with its training rows and their {id_column:repr}, to {path}.",
            id_column=origin.ids.name,
            path=path,
        )
    if is_sharded:
        return Message(
            "Saved the model, with its training rows in the directory {path}.shards, to {path}.", path=path
        )
    return Message("Saved the model, with its training rows, to {path}.", path=path)
