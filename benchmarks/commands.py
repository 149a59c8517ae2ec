"""End-to-end CLI commands, compared with equivalent pandas and scikit-learn scripts."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.reporting import print_header, print_row

#: The arguments of a process, which are converted to strings.
Command = list[object]

PENGUINS_PATH = Path(__file__).parents[1] / "examples" / "penguins.csv"
VIZINHO_COMMAND: Command = [sys.executable, "-m", "vizinho"]
FIXED_PARAMS = ["-k", "10", "--weights", "uniform", "--metric", "euclidean"]
MEDIUM_ROW_COUNT = 10_000

# Like `vizinho fit`, this script prints the error on rows that were not used for model selection (five folds of a
# small table, or 10,000 rows of a large one), and saves a model of all rows. Its grid has 60 settings, and vizinho's
# has 360. "brute" is scikit-learn's faster algorithm on these tables. `mode` is "fixed" or "search".
PEER_FIT_SCRIPT = """
import sys
import joblib
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import classification_report, confusion_matrix
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

table_path, model_path, mode = sys.argv[1:]
X = pd.read_csv(table_path)
y = X.pop("species")
column_transformer = make_column_transformer(
    (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
    remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
)
model = Pipeline([("columns", column_transformer), ("knn", KNeighborsClassifier(10, algorithm="brute"))])
if mode == "search":
    grid = {"knn__n_neighbors": range(1, 31, 2), "knn__weights": ["uniform", "distance"], "knn__p": [1, 2]}
    model = GridSearchCV(model, grid, n_jobs=-1)
if len(X) <= 4000:
    y_true = y
    y_pred = cross_val_predict(model, X, y, cv=StratifiedKFold(shuffle=True, random_state=0))
else:
    test_size = min(10_000, len(X) // 5)
    X_train, X_test, y_train, y_true = train_test_split(X, y, test_size=test_size, stratify=y, random_state=0)
    y_pred = model.fit(X_train, y_train).predict(X_test)
print(confusion_matrix(y_true, y_pred), classification_report(y_true, y_pred))
joblib.dump(model.fit(X, y), model_path)
"""

PEER_PREDICT_SCRIPT = """
import sys
import joblib
import pandas as pd

model_path, table_path, output_path = sys.argv[1:]
model = joblib.load(model_path)
table = pd.read_csv(table_path)
probabilities = model.predict_proba(table)
table["prediction"] = model.classes_[probabilities.argmax(axis=1)]
table[[f"p_{label}" for label in model.classes_]] = probabilities
table.to_csv(output_path, index=False)
"""

# This runs in its own process, because on Linux a child's peak memory is at least its parent's.
GENERATE_TABLE_SCRIPT = """
import sys
import numpy as np
import polars as pl

CHUNK_SIZE = 500_000
path = sys.argv[1]
row_count = int(sys.argv[2])
rng = np.random.default_rng(int(sys.argv[3]))
centers = np.random.default_rng(0).normal(size=(3, 8))
with open(path, "wb") as file:
    for start in range(0, row_count, CHUNK_SIZE):
        classes = rng.integers(3, size=min(CHUNK_SIZE, row_count - start))
        values = (centers[classes] + 1.5 * rng.normal(size=(len(classes), 8))) * np.logspace(0, 3, 8)
        chunk = pl.DataFrame(values.round(2), schema=[f"x{index}" for index in range(8)]).with_columns(
            island=pl.Series(["north", "south", "east", "west"]).gather(rng.integers(4, size=len(classes))),
            species=pl.Series(["a", "b", "c"]).gather(classes),
        )
        chunk.write_csv(file, include_header=start == 0)
"""

FIT_AND_PREDICT_SCRIPT = """
import importlib
import sys
import numpy as np

module_name, class_name, row_count = sys.argv[1:]
X = np.random.default_rng(0).normal(size=(int(row_count), 20))
classifier = getattr(importlib.import_module(module_name), class_name)()
classifier.fit(X, X[:, 0] > 0).predict(X[:1000] + 0.5)
"""


class Measurement(NamedTuple):
    seconds: float
    peak_megabytes: float


class CommandPair(NamedTuple):
    vizinho: Command
    peer: Command


@dataclass
class CommandFactory:
    """Creates equivalent commands whose files are in `directory`. `predict` uses the model of the latest `fit`."""

    directory: Path

    @property
    def model_path(self) -> Path:
        return self.directory / "model.knn"

    @property
    def peer_model_path(self) -> Path:
        return self.directory / "model.joblib"

    def make_fit_commands(self, table_path: Path, *, search: bool = False) -> CommandPair:
        command = [*VIZINHO_COMMAND, "fit", table_path, "--target", "species", "--model", self.model_path]
        if not search:
            command += FIXED_PARAMS
        mode = "search" if search else "fixed"
        return CommandPair(
            command, make_script_command(PEER_FIT_SCRIPT, table_path, self.peer_model_path, mode)
        )

    def make_predict_commands(self, table_path: Path) -> CommandPair:
        output_path = self.directory / "out.csv"
        return CommandPair(
            [*VIZINHO_COMMAND, "predict", self.model_path, table_path, "--output", output_path],
            make_script_command(PEER_PREDICT_SCRIPT, self.peer_model_path, table_path, output_path),
        )


def make_script_command(source: str, *arguments: object) -> Command:
    return [sys.executable, "-c", source, *arguments]


def run_command(command: Command) -> Measurement:
    """Run `command`, and return its wall time and peak resident memory. Exit with its stderr if it fails."""
    arguments = [str(argument) for argument in command]
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        error_output = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(error_output.decode())
    # ru_maxrss is in bytes on macOS, and in kibibytes on Linux.
    units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    return Measurement(time.perf_counter() - start, usage.ru_maxrss / units_per_megabyte)


def measure_interleaved(commands: list[Command], repeats: int) -> list[Measurement]:
    """Run `commands` in round-robin order, and return each one's median time and memory."""
    rounds = [[run_command(command) for command in commands] for _ in range(repeats)]
    return [
        Measurement(median(run.seconds for run in runs), median(run.peak_megabytes for run in runs))
        for runs in zip(*rounds, strict=True)
    ]


def compare_commands(title: str, commands: CommandPair, repeats: int) -> None:
    vizinho, peer = measure_interleaved(list(commands), repeats)
    print_row(
        title,
        f"{vizinho.seconds:.2f}",
        f"{vizinho.peak_megabytes:,.0f}",
        f"{peer.seconds:.2f}",
        f"{peer.peak_megabytes:,.0f}",
        f"{peer.seconds / vizinho.seconds:.1f}x",
    )


def benchmark_without_peer(title: str, command: Command, repeats: int, *, show_memory: bool = True) -> None:
    (measurement,) = measure_interleaved([command], repeats)
    memory = f"{measurement.peak_megabytes:,.0f}" if show_memory else ""
    print_row(title, f"{measurement.seconds:.2f}", memory, "", "", "")


def generate_table(path: Path, row_count: int, seed: int) -> None:
    run_command(make_script_command(GENERATE_TABLE_SCRIPT, path, row_count, seed))


def benchmark_warm_cache(directory: Path, large_row_count: int, repeats: int) -> None:
    """Time the commands after their kernels have been compiled."""
    factory = CommandFactory(directory)
    fit = factory.make_fit_commands
    predict = factory.make_predict_commands
    medium_path = directory / "medium.csv"
    large_path = directory / "large.csv"
    generate_table(medium_path, MEDIUM_ROW_COUNT, seed=1)
    generate_table(large_path, large_row_count, seed=2)

    run_command(fit(PENGUINS_PATH).peer)
    for training_path, query_path in (
        (PENGUINS_PATH, PENGUINS_PATH),
        (medium_path, medium_path),
        (large_path, medium_path),
    ):
        run_command(fit(training_path, search=True).vizinho)
        run_command(predict(query_path).vizinho)

    medium = f"{MEDIUM_ROW_COUNT:,}"
    large = f"{large_row_count:,}"
    print_header("Command", "vizinho, s", "MB", "pandas + scikit-learn, s", "MB", "Ratio", align_right=True)
    # The peak memory of `--help` is below this process's, so it cannot be measured.
    benchmark_without_peer("`--help`", [*VIZINHO_COMMAND, "--help"], 3 * repeats, show_memory=False)
    compare_commands("`fit`, 344 rows, default search", fit(PENGUINS_PATH, search=True), repeats)
    compare_commands("`fit`, 344 rows, k = 10", fit(PENGUINS_PATH), repeats)
    compare_commands("`predict`, 344 rows", predict(PENGUINS_PATH), repeats)
    benchmark_without_peer(
        f"`fit`, {large} rows, default search", fit(large_path, search=True).vizinho, repeats
    )
    compare_commands(f"`fit`, {large} rows, k = 10", fit(large_path), repeats)
    compare_commands(f"`predict`, {medium} rows, model of {large}", predict(medium_path), repeats)
    compare_commands(f"`fit`, {medium} rows, k = 10", fit(medium_path), repeats)
    compare_commands(f"`predict`, {large} rows, model of {medium}", predict(large_path), repeats)

    largest_row_count = 10 * large_row_count
    generate_table(large_path, largest_row_count, seed=2)
    benchmark_without_peer(
        f"`predict`, {largest_row_count:,} rows, model of {medium}", predict(large_path).vizinho, 1
    )


def benchmark_cold_cache(repeats: int) -> None:
    """Time each job twice, starting with an empty kernel cache."""

    def make_fit_script(row_count: int) -> Command:
        return make_script_command(FIT_AND_PREDICT_SCRIPT, "vizinho", "KNNClassifier", row_count)

    commands = {
        "A script that fits and predicts 1,000 x 20": make_fit_script(1_000),
        "The same on 50,000 x 20": make_fit_script(50_000),
        "`fit`, 344 rows, default search": [*VIZINHO_COMMAND, "fit", PENGUINS_PATH, "--target", "species"],
        "`warm-up`": [*VIZINHO_COMMAND, "warm-up"],
    }
    print_header("Job", "First run, s", "Second run, s", align_right=True)
    for title, command in commands.items():
        with TemporaryDirectory() as cache_directory:
            isolated_command = ["env", f"NUMBA_CACHE_DIR={cache_directory}", *command]
            first_run = run_command(isolated_command)
            second_run = run_command(isolated_command)
        print_row(title, f"{first_run.seconds:.1f}", f"{second_run.seconds:.1f}")

    peer_command = make_script_command(
        FIT_AND_PREDICT_SCRIPT, "sklearn.neighbors", "KNeighborsClassifier", 1_000
    )
    (peer,) = measure_interleaved([peer_command], repeats)
    print(f"\nThe first script takes {peer.seconds:.1f} s with scikit-learn.")


def main(repeats: int, large_row_count: int = 1_000_000) -> None:
    with TemporaryDirectory() as directory:
        # An installed package has cached bytecode. Some environments disable it, which doubles the import time.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(directory, "bytecode"))
        benchmark_warm_cache(Path(directory), large_row_count, repeats)
        benchmark_cold_cache(repeats)
