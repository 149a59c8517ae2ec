"""The signatures of the commands. Each imports its implementation when it runs, so that `--help` is fast."""

import sys
from typing import Annotated

import typer

from vizinho import __version__
from vizinho.cli import options, parsers
from vizinho.cli.cluster import connect_to_cluster
from vizinho.cli.terminal import handle_errors
from vizinho.cli.translation import TranslatedCommand, TranslatedGroup
from vizinho.i18n.language import gettext_noop
from vizinho.i18n.messages import Message

app = typer.Typer(
    cls=TranslatedGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _import_scikit_learn() -> None:
    """Import scikit-learn without pandas, which no command needs and which takes a quarter of a short run."""
    if "pandas" in sys.modules:
        return
    # An entry of None makes `import pandas` raise ImportError, which scikit-learn handles.
    sys.modules["pandas"] = None  # type: ignore[assignment]
    try:
        import sklearn  # noqa: F401
    finally:
        del sys.modules["pandas"]


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"vizinho {__version__}")
        raise typer.Exit


@app.callback(
    help=gettext_noop(
        "Exact k-nearest neighbours for real tables.\n\n"
        "\b\nvizinho fit penguins.csv --target species --model penguins.knn\nvizinho predict penguins.knn "
        "new.xlsx --output predicted.xlsx"
    )
)
def declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            help=gettext_noop("Show the version and exit."),
            callback=_show_version,
            is_eager=True,
        ),
    ] = False,
    language: options.Language = None,
) -> None:
    """Declare the global options for `--help`. `_show_version` and `TranslatedGroup` handle their values."""


@app.command(
    cls=TranslatedCommand,
    help=gettext_noop(
        "Choose a model for a table, and estimate its error.\n\n"
        "It searches k, the weighting and the distance, learned ones included. Give -k, --weights or "
        "--metric once to fix one of them, or several times to try those values. One -k gives the textbook "
        "model: Euclidean, with uniform votes. Options that name a column can be repeated."
    ),
)
def fit(
    train: options.TrainFile,
    target: options.Target,
    model: options.ModelOutput = None,
    report: options.ReportOutput = None,
    test: options.TestFile = None,
    k: options.NeighborCounts = None,
    metric: options.Metrics = None,
    p: options.Exponent = None,
    weights: options.Weightings = None,
    scale: options.Scale = "auto",
    scale_by: options.ScaleBy = None,
    balanced: options.Balanced = False,
    scoring: options.Scoring = None,
    threshold: options.Threshold = None,
    cost: options.Costs = None,
    learn_weights: options.LearnWeights = False,
    components: options.Components = None,
    condense: options.Condense = False,
    condense_to: options.CondenseTo = None,
    coverage: options.Coverage = None,
    task: options.Task = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    ordinal: options.Ordinal = None,
    missing: options.Missing = None,
    group: options.Group = None,
    time: options.Time = None,
    row_weight: options.RowWeight = None,
    ids: options.Ids = False,
    as_json: options.AsJson = False,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    sheet: options.Sheet = None,
    header: options.HasHeader = None,
    test_sheet: options.TestSheet = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
) -> None:
    k_values = parsers.parse_k_values(k)
    with handle_errors():
        _import_scikit_learn()
        from vizinho.cli.fit import run_fit

        run_fit(
            train,
            target,
            model_path=model,
            report_path=report,
            scheduler=scheduler,
            as_json=as_json,
            task=task,
            drop=drop,
            keep=keep,
            categorical=categorical,
            ordinal=parsers.parse_ordinal(ordinal),
            missing=parsers.parse_missing(missing),
            groups=group,
            time=time,
            sample_weight=row_weight,
            scoring=scoring,
            threshold=parsers.parse_threshold(threshold),
            costs=parsers.parse_costs(cost),
            n_neighbors=k_values,
            weights=weights,
            metric=metric,
            p=p,
            scale=parsers.parse_scale(scale, scale_by),
            class_weight="balanced" if balanced else None,
            feature_weights="learn" if learn_weights else None,
            n_components=parsers.parse_size(components, "--components"),
            condense=condense if condense_to is None else parsers.parse_size(condense_to, "--condense-to"),
            coverage=coverage,
            ids=ids,
            test=test,
            test_sheet=test_sheet,
            device=device,
            numeric=numeric or (),
            **parsers.parse_read_options(sheet, header, decimal, date_order, separator, encoding),
        )


@app.command(
    cls=TranslatedCommand,
    help=gettext_noop(
        "Add predictions to a table.\n\n"
        "The result has the table's own rows and columns, then `prediction`, then `p_<class>` for each "
        "class. With --coverage, it also has `prediction_set`, or `lower` and `upper`."
    ),
)
def predict(
    model: options.ModelFile,
    file: options.TableFile,
    output: options.TableOutput = "-",
    coverage: options.Coverage = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    sheet: options.Sheet = None,
    header: options.HasHeader = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
) -> None:
    with handle_errors():
        from vizinho.cli.predict import run_predict

        read_options = parsers.parse_read_options(sheet, header, decimal, date_order, separator, encoding)
        with connect_to_cluster(scheduler):
            run_predict(model, file, read_options, device, coverage, output, on_cluster=scheduler is not None)


@app.command(
    cls=TranslatedCommand, help=gettext_noop("Measure a model's error on a table with known target values.")
)
def evaluate(
    model: options.ModelFile,
    file: options.TableFile,
    target: options.TestTarget = None,
    coverage: options.Coverage = None,
    row_weight: options.RowWeight = None,
    as_json: options.AsJson = False,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    sheet: options.Sheet = None,
    header: options.HasHeader = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
) -> None:
    with handle_errors():
        _import_scikit_learn()
        from vizinho.cli.evaluate import run_evaluate

        read_options = parsers.parse_read_options(sheet, header, decimal, date_order, separator, encoding)
        with connect_to_cluster(scheduler):
            run_evaluate(model, file, read_options, device, coverage, target, row_weight, as_json)


@app.command(cls=TranslatedCommand, help=gettext_noop("Show the neighbours behind a row's prediction."))
def explain(
    model: options.ModelFile,
    file: options.TableFile,
    row: options.Rows = None,
    top: options.Top = None,
    output: options.ComparablesOutput = None,
    device: options.Device = "cpu",
    sheet: options.Sheet = None,
    header: options.HasHeader = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
) -> None:
    row_ranges = parsers.parse_rows(row)
    with handle_errors():
        from vizinho.cli.explain import run_explain

        read_options = parsers.parse_read_options(sheet, header, decimal, date_order, separator, encoding)
        run_explain(model, file, read_options, device, row_ranges, top, output)


@app.command(
    cls=TranslatedCommand,
    help=gettext_noop(
        "Fill a table's missing cells from the most similar rows.\n\n"
        "The result has the table's own cells, and then `imputed`, which names the columns that were filled "
        "in each row."
    ),
)
def impute(
    file: options.TableFile,
    output: options.TableOutput = "-",
    k: options.NeighborCount = 5,
    drop: options.Drop = None,
    keep: options.Keep = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    header: options.HasHeader = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
) -> None:
    with handle_errors():
        _import_scikit_learn()
        from vizinho.cli.cleaning import read_input, run_impute

        read_options = parsers.parse_read_options(sheet, header, decimal, date_order, separator, encoding)
        table = read_input(file, output, read_options, drop, keep, categorical, numeric, missing)
        run_impute(table, output, k)


@app.command(
    "outliers",
    cls=TranslatedCommand,
    help=gettext_noop(
        "Score how unlike its neighbours each row is.\n\n"
        "The result has the table's own cells, then `outlier_score`, the local outlier factor, which is near "
        "1 for an ordinary row, `outlier`, and for the outliers `odd_columns`."
    ),
)
def find_outliers(
    file: options.TableFile,
    output: options.TableOutput = "-",
    k: options.OptionalNeighborCount = None,
    contamination: options.Contamination = None,
    drop: options.Drop = None,
    keep: options.Keep = None,
    categorical: options.Categorical = None,
    numeric: options.Numeric = None,
    missing: options.Missing = None,
    sheet: options.Sheet = None,
    header: options.HasHeader = None,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
) -> None:
    with handle_errors():
        _import_scikit_learn()
        from vizinho.cli.cleaning import read_input, run_outliers

        read_options = parsers.parse_read_options(sheet, header, decimal, date_order, separator, encoding)
        table = read_input(file, output, read_options, drop, keep, categorical, numeric, missing)
        run_outliers(table, output, k, contamination)


@app.command(
    "warm-up",
    cls=TranslatedCommand,
    help=gettext_noop(
        "Compile everything now, so that no later run waits.\n\n"
        "Run it once, such as in building a container image, on the kind of CPU that will do the work."
    ),
)
def compile_kernels() -> None:
    with handle_errors():
        _import_scikit_learn()
        from vizinho.i18n.progress import track_progress
        from vizinho.workflow.warmup import warm_up

        with track_progress(True, Message("Compiling")) as report_progress:
            warm_up(report_progress)
