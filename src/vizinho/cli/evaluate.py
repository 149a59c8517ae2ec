"""`vizinho evaluate`."""

from dataclasses import replace

from vizinho.cli.model_file import read_supervised_model
from vizinho.cli.terminal import print_json, print_results, print_warnings
from vizinho.estimators.loading import build_estimator
from vizinho.files.options import ReadOptions
from vizinho.workflow.evaluation import evaluate


def run_evaluate(
    model_path: str,
    input_path: str,
    read_options: ReadOptions,
    device: str,
    coverage: float | None,
    target: str | None,
    row_weight: str | None,
    as_json: bool,
) -> None:
    """Print a saved model's error on the table at `input_path`."""
    saved_model = read_supervised_model(model_path, device)
    estimator = build_estimator(saved_model, model_path, device)
    evaluation = evaluate(
        estimator, input_path, target, sample_weight=row_weight, coverage=coverage, **read_options
    )
    print_warnings(evaluation.warnings)
    if as_json:
        print_json(evaluation.to_json())
    else:
        print_results([replace(evaluation, warnings=[])])
