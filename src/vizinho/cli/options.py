"""The arguments and options of the commands, as annotated types for Typer."""

from collections.abc import Callable
from typing import Annotated, Literal

from typer import Argument, Option

from vizinho.cli.parsers import parse_count, parse_fraction, parse_number
from vizinho.i18n.language import gettext_noop

#: The value of an option that can be repeated.
_RepeatedOption = list[str] | None


def _make_option(
    help_text: str, metavar: str, *names: str, parser: Callable[[str], object] | None = None
) -> object:
    """Return a Typer option that hides its default. Without `names`, Typer derives the name from the parameter."""
    return Option(*names, help=help_text, metavar=metavar, show_default=False, parser=parser)


# Input and output

_FORMATS_HELP = gettext_noop(
    "Text such as CSV; XLSX, XLS, ODS, ARFF or Parquet; also zipped; - for standard input."
)
TrainFile = Annotated[str, Argument(metavar="TRAIN", help=_FORMATS_HELP)]
TableFile = Annotated[str, Argument(metavar="FILE", help=_FORMATS_HELP)]
ModelFile = Annotated[
    str, Argument(metavar="MODEL", help=gettext_noop("A file from fit --model, or from save in Python."))
]
TestFile = Annotated[
    str | None, _make_option(gettext_noop("Measure the error on this table, not on folds."), "FILE")
]
ModelOutput = Annotated[
    str | None, _make_option(gettext_noop("Save the model. The file holds the training rows."), "FILE")
]
ReportOutput = Annotated[
    str | None, _make_option(gettext_noop("Write a report that opens offline."), "FILE.html")
]
TableOutput = Annotated[
    str,
    _make_option(
        gettext_noop("A .csv, .tsv, .xlsx or .parquet file. By default, CSV on standard output."),
        "FILE",
        "--output",
        "-o",
    ),
]
ComparablesOutput = Annotated[
    str | None,
    _make_option(
        gettext_noop(
            "Write each row's prediction and nearest training rows to a .csv, .xlsx or .parquet file."
        ),
        "FILE",
        "--output",
        "-o",
    ),
]
Ids = Annotated[
    bool,
    Option(
        "--ids/--no-ids", help=gettext_noop("Save the id column in the model, for explain to name rows by.")
    ),
]
AsJson = Annotated[bool, Option("--json", help=gettext_noop("Print the results as JSON."))]
Language = Annotated[
    str | None, _make_option(gettext_noop("en, or pt for Português. Also VIZINHO_LANGUAGE."), "CODE")
]

# Reading a file

Sheet = Annotated[
    str | None, _make_option(gettext_noop("A workbook's sheet, by name or by position from 1."), "SHEET")
]
TestSheet = Annotated[str | None, _make_option(gettext_noop("The sheet of the --test workbook."), "SHEET")]
HasHeader = Annotated[
    bool | None,
    Option(
        "--header/--no-header",
        help=gettext_noop("Whether the first row has the column names."),
        show_default=False,
    ),
]
Decimal = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop("The decimal separator, . or , for ambiguous numbers such as 3.750."), "[COLUMN=]MARK"
    ),
]
DateOrder = Annotated[
    _RepeatedOption,
    _make_option(gettext_noop("dmy or mdy, for ambiguous dates such as 01/02/2026."), "[COLUMN=]ORDER"),
]
Separator = Annotated[
    str | None,
    _make_option(gettext_noop("The field separator, if it is not detected; ' ' for runs of spaces."), "CHAR"),
]
Encoding = Annotated[
    str | None, _make_option(gettext_noop("The encoding, if not UTF-8, UTF-16 or cp1252."), "NAME")
]

# Columns

Target = Annotated[str, _make_option(gettext_noop("The column to predict."), "COLUMN")]
TestTarget = Annotated[
    str | None,
    _make_option(gettext_noop("The true values, if not in the training target's column."), "COLUMN"),
]
Task = Annotated[
    Literal["classification", "regression"] | None,
    Option(help=gettext_noop("By default, it is inferred from the target's values.")),
]
Drop = Annotated[
    _RepeatedOption,
    _make_option(gettext_noop("Leave a column out, or several with commas between them."), "COLUMN"),
]
Keep = Annotated[
    _RepeatedOption, _make_option(gettext_noop("Use a column that looks like an id or free text."), "COLUMN")
]
Categorical = Annotated[
    _RepeatedOption, _make_option(gettext_noop("Read a column's numbers as categories."), "COLUMN")
]
Numeric = Annotated[
    _RepeatedOption,
    _make_option(gettext_noop("Read a column as numbers, with its words as missing."), "COLUMN"),
]
Ordinal = Annotated[
    _RepeatedOption, _make_option(gettext_noop("Give a column's categories in order."), "COLUMN=LOW,...,HIGH")
]
Missing = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop(
            "Treat a value as missing; none keeps codes such as -999, and NA or ? among text, as values."
        ),
        "[COLUMN=]VALUE",
    ),
]
Group = Annotated[
    str | None,
    _make_option(gettext_noop("Hold out together the rows that share its value; or none."), "COLUMN"),
]
Time = Annotated[
    str | None, _make_option(gettext_noop("Predict later rows from earlier ones; or none."), "COLUMN")
]
RowWeight = Annotated[
    str | None, _make_option(gettext_noop("Weight each row by its value in this column."), "COLUMN")
]

# The model

NeighborCount = Annotated[
    int,
    Option(
        "-k", "--neighbors", help=gettext_noop("The number of neighbours."), metavar="N", parser=parse_count
    ),
]
OptionalNeighborCount = Annotated[
    int | None,
    Option(
        "-k",
        "--neighbors",
        help=gettext_noop("The number of neighbours. By default 20, or fewer in a small table."),
        metavar="N",
        parser=parse_count,
    ),
]
NeighborCounts = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop("The number of neighbours, or a range to try, such as 1-20."), "N", "-k", "--neighbors"
    ),
]
Metrics = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop(
            "euclidean, manhattan, minkowski, chebyshev, mahalanobis, gower, nan_euclidean, cosine, haversine "
            "or learned."
        ),
        "M",
    ),
]
Exponent = Annotated[
    float | None,
    _make_option(gettext_noop("The exponent of minkowski."), "P", "-p", "--p", parser=parse_number),
]
Weightings = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop(
            "uniform, distance, exponential, triangular, epanechnikov, biweight, triweight, cosine, gaussian, rank "
            "or optimal."
        ),
        "W",
    ),
]
Scale = Annotated[
    Literal["auto", "standard", "range", "robust", "trimmed", "none"],
    Option(
        help=gettext_noop(
            "How each numeric column is scaled. auto is none for cosine, and otherwise standard."
        ),
        case_sensitive=False,
    ),
]
ScaleBy = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop(
            "Divide a column by this number, such as a given standard deviation. Give one for each."
        ),
        "COLUMN=NUMBER",
    ),
]
Balanced = Annotated[bool, Option("--balanced", help=gettext_noop("Give every class the same total vote."))]
Scoring = Annotated[
    str | None, _make_option(gettext_noop("Choose by this score, such as roc_auc or f1."), "NAME")
]
Threshold = Annotated[
    str | None,
    _make_option(
        gettext_noop(
            "With two classes, predict the positive or rarer one if its vote share reaches this value."
        ),
        "[CLASS=]SHARE",
    ),
]
Costs = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop("The cost of misclassifying a class. Other errors cost 1."),
        "TRUE[:PREDICTED]=COST",
        "--cost",
        "--costs",
    ),
]
LearnWeights = Annotated[
    bool, Option("--learn-weights", help=gettext_noop("Learn a weight for each column."))
]
Components = Annotated[
    float | None,
    _make_option(
        gettext_noop("The number of principal components to search, or the fraction of variance to keep."),
        "N",
        parser=parse_number,
    ),
]
Condense = Annotated[
    bool, Option("--condense", help=gettext_noop("Keep only a quarter of the training rows."))
]
CondenseTo = Annotated[
    float | None,
    _make_option(gettext_noop("The number or fraction of training rows to keep."), "N", parser=parse_number),
]
Coverage = Annotated[
    float | None,
    Option(
        help=gettext_noop(
            "Make prediction sets or intervals that contain the true value with this probability."
        ),
        metavar="SHARE",
        parser=parse_fraction,
    ),
]
Contamination = Annotated[
    float | None,
    _make_option(
        gettext_noop("The fraction of rows to flag as outliers. By default, those that score above 1.5."),
        "SHARE",
        parser=parse_number,
    ),
]

# Explanations

Rows = Annotated[
    _RepeatedOption,
    _make_option(
        gettext_noop(
            "A row's number as a spreadsheet shows it, a range such as 2-10, or all. By default, the first."
        ),
        "N",
    ),
]
Top = Annotated[
    int | None, _make_option(gettext_noop("The number of nearest rows to list."), "N", parser=parse_count)
]

# Hardware

Device = Annotated[
    Literal["cpu", "cuda"], Option(help=gettext_noop("The device that searches. Results are the same."))
]
Scheduler = Annotated[str | None, _make_option(gettext_noop("Work on this Dask cluster."), "ADDRESS")]
