"""`vizinho predict`. It does not import scikit-learn, which would double the time of a short run."""

from pathlib import Path

from vizinho.cli.model_file import read_supervised_model
from vizinho.cli.paths import STANDARD_STREAM, check_table_output
from vizinho.cli.terminal import print_row_count, print_warnings
from vizinho.files.options import ReadOptions
from vizinho.files.parquet_directory import scan_parquet_directory
from vizinho.files.writing import write_table
from vizinho.i18n.messages import Message
from vizinho.i18n.progress import track_progress
from vizinho.workflow.batches import open_query_file
from vizinho.workflow.predictions import predict_directory, write_predictions


def run_predict(
    model_path: str,
    input_path: str,
    read_options: ReadOptions,
    device: str,
    coverage: float | None,
    output: str,
    *,
    on_cluster: bool,
) -> None:
    """Write predictions for a file or a directory. With `on_cluster`, Dask's workers divide a directory's files."""
    check_table_output(output, [model_path, input_path])
    model = read_supervised_model(model_path, device)
    features = model.origin.features
    predictor = model.fitted
    if coverage is not None:
        from vizinho.model_selection.calibration import ensure_calibrated

        predictor = ensure_calibrated(predictor, model.thread_count)

    if Path(input_path).expanduser().is_dir():
        directory = scan_parquet_directory(input_path)
        check_table_output(output, directory.files)
        row_count = sum(directory.row_counts)
        # A thread count of None distributes the files among the workers. A sharded model already searches on the
        # workers, so for such a model the files are read in this process.
        is_sharded = predictor.neighbors.local_rows is None
        local_thread_count = None if on_cluster and not is_sharded else model.thread_count
        batches = predict_directory(
            predictor, directory, features, read_options, coverage, local_thread_count, print_warnings
        )
        write_table(batches, output, height=row_count)
    else:
        with open_query_file(input_path, read_options, features) as stream:
            print_warnings(stream.notes)
            with track_progress(output != STANDARD_STREAM, Message("Predicting")) as report_progress:
                notes = write_predictions(
                    predictor, stream, output, coverage, model.thread_count, report_progress
                )
            row_count = stream.height
        print_warnings(notes)

    if output != STANDARD_STREAM:
        print_row_count(row_count, output)
