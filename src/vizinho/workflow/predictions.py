"""Predict the rows of a file or of a directory of Parquet files, and append the predictions to their cells."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import polars as pl
from numpy.typing import NDArray

from vizinho.distributed.client import get_client, iter_results
from vizinho.files.column import Column
from vizinho.files.options import ReadOptions
from vizinho.files.parquet_directory import ParquetDirectory
from vizinho.files.raw_table import BATCH_CELL_COUNT
from vizinho.files.reading import TableStream
from vizinho.files.writing import get_output_format
from vizinho.i18n.formatting import format_label, natural_sort_key
from vizinho.i18n.progress import ProgressCallback
from vizinho.prediction.classification import ClassificationTargets
from vizinho.prediction.predictor import Predictor
from vizinho.search.searcher import Queries
from vizinho.workflow.batches import iter_query_batches, open_query_file
from vizinho.workflow.output import append_results, join_selected_names, write_in_source_style

#: A chunk of class probabilities may have this many times the cells of an input batch.
_PROBABILITY_CHUNK_FACTOR = 4

type _ResultColumns = dict[str, pl.Series | NDArray]
#: One file's cells with their predictions, and the notes on it.
type _FilePredictions = tuple[pl.DataFrame, list[str]]


def write_predictions(
    predictor: Predictor,
    stream: TableStream,
    output: str,
    coverage: float | None,
    thread_count: int,
    on_progress: ProgressCallback,
) -> list[str]:
    """Write the cells of `stream` with their predictions, and return the notes beyond `stream.notes`.

    With a `coverage`, `predictor` must be calibrated.
    """
    notes: list[str] = []
    use_numeric_cells = get_output_format(output).is_typed
    frames = _iter_predictions(
        predictor, stream, coverage, thread_count, notes, on_progress, use_numeric_cells=use_numeric_cells
    )
    write_in_source_style(frames, output, stream, stream.height)
    return notes


def predict_directory(
    predictor: Predictor,
    directory: ParquetDirectory,
    training_columns: list[Column],
    read_options: ReadOptions,
    coverage: float | None,
    thread_count: int | None,
    on_notes: Callable[[list[str]], object],
) -> Iterator[pl.DataFrame]:
    """Yield the cells and predictions of each file in `directory`, and pass its notes to `on_notes`.

    With `thread_count=None`, each file is a single-threaded task on the current Dask cluster.
    """
    predict_file = partial(_predict_file, training_columns, read_options, coverage, thread_count or 1)
    results: Iterable[_FilePredictions]
    if thread_count is None:
        results = _map_on_cluster(predict_file, predictor, directory.files)
    else:
        results = (predict_file(predictor, path) for path in directory.files)
    for frame, notes in results:
        on_notes(notes)
        # The input columns come first, and may have been renamed.
        input_dtypes = dict(zip(frame.columns, directory.schema.dtypes(), strict=False))
        yield frame.cast(pl.Schema(input_dtypes))


def _map_on_cluster(
    predict_file: Callable[[Predictor, str], _FilePredictions], predictor: Predictor, paths: Iterable[str]
) -> Iterable[_FilePredictions]:
    from dask import delayed

    from vizinho.distributed.queries import make_delayed_model

    client = get_client()
    remote_predictor = client.persist(make_delayed_model(predictor))
    futures = (client.compute(delayed(predict_file)(remote_predictor, path)) for path in paths)
    return iter_results(futures, sum(client.nthreads().values()))


def _predict_file(
    training_columns: list[Column],
    read_options: ReadOptions,
    coverage: float | None,
    thread_count: int,
    predictor: Predictor,
    path: str,
) -> _FilePredictions:
    with open_query_file(path, read_options, training_columns) as stream:
        notes = list(stream.notes)
        frames = _iter_predictions(
            predictor,
            stream,
            coverage,
            thread_count,
            notes,
            on_progress=lambda fraction: None,
            use_numeric_cells=True,
        )
        return pl.concat(frames), notes


def _iter_predictions(
    predictor: Predictor,
    stream: TableStream,
    coverage: float | None,
    thread_count: int,
    notes: list[str],
    on_progress: ProgressCallback,
    *,
    use_numeric_cells: bool,
) -> Iterator[pl.DataFrame]:
    """Yield chunks of the file's cells with their predictions.

    With `use_numeric_cells`, columns of plain numbers are output as numbers and not as their original text.
    """
    targets = predictor.targets
    chunk_size = max(1, _PROBABILITY_CHUNK_FACTOR * BATCH_CELL_COUNT // (targets.class_count or 1))
    for batch, X in iter_query_batches(stream, predictor.transformer, notes, on_progress):
        cells = batch.cells.with_columns(batch.numeric_cells) if use_numeric_cells else batch.cells
        for start in range(0, len(X), chunk_size):
            queries = predictor.make_queries(X.slice(start, chunk_size), thread_count, quiet=True)
            if isinstance(targets, ClassificationTargets):
                results = _predict_classes(predictor, targets, queries, coverage, thread_count)
            else:
                results = _predict_values(predictor, queries, coverage, thread_count)
            yield append_results(cells.slice(start, chunk_size), results, batch.name, notes)


def _predict_classes(
    predictor: Predictor,
    targets: ClassificationTargets,
    queries: Queries,
    coverage: float | None,
    thread_count: int,
) -> _ResultColumns:
    labels = [format_label(label) for label in targets.labels]
    sorted_codes = sorted(range(len(labels)), key=lambda code: natural_sort_key(labels[code]))
    probabilities = predictor.predict_proba(queries, thread_count)
    results: _ResultColumns = {"prediction": pl.Series(labels).gather(targets.select_classes(probabilities))}
    for code in sorted_codes:
        results[f"p_{labels[code]}"] = probabilities[:, code]
    if coverage is not None:
        prediction_sets = predictor.predict_region(queries, coverage, thread_count)
        sorted_labels = [labels[code] for code in sorted_codes]
        results["prediction_set"] = join_selected_names(prediction_sets[:, sorted_codes], sorted_labels)
    return results


def _predict_values(
    predictor: Predictor, queries: Queries, coverage: float | None, thread_count: int
) -> _ResultColumns:
    arrays = {"prediction": predictor.predict(queries, thread_count)}
    if coverage is not None:
        intervals = predictor.predict_region(queries, coverage, thread_count)
        arrays["lower"] = intervals[..., 0]
        arrays["upper"] = intervals[..., 1]

    results: _ResultColumns = {}
    for name, array in arrays.items():
        if array.ndim == 1:
            results[name] = array
        else:
            results.update((f"{name}_{index}", column) for index, column in enumerate(array.T))
    return results
