import json
import warnings
from pathlib import Path

import pytest
from typer.testing import CliRunner

from vizinho.cli.arguments import app

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
#: Options that fix every parameter, so that `fit` searches nothing.
FIXED_OPTIONS = ["-k", "5", "--weights", "uniform", "--metric", "euclidean"]


class CommandRunner:
    """Runs the command line in this process."""

    penguins = PENGUINS
    fixed_options = FIXED_OPTIONS

    def __call__(self, *arguments, stdin=None, code=0):
        """Run a command, assert that its exit code is `code`, and return Typer's result."""
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            result = CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    def run_json(self, *arguments, **options):
        """Run a command with `--json`, and return its parsed output."""
        return json.loads(self(*arguments, "--json", **options).stdout)

    def run_failing(self, *arguments, **options):
        """Run a command that must fail with one error message and no output, and return that message."""
        result = self(*arguments, code=1, **options)
        *warning_lines, message = result.stderr.splitlines()
        assert result.stdout == ""
        assert all(line.startswith("Warning: ") for line in warning_lines)
        assert message.startswith("Error: ")
        assert "unexpected" not in message
        return message


@pytest.fixture(scope="session")
def vizinho():
    return CommandRunner()


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.delenv("VIZINHO_TRACEBACK", raising=False)


@pytest.fixture(scope="session")
def model(vizinho, tmp_path_factory):
    """The path of a saved classifier of the penguins' species."""
    path = tmp_path_factory.mktemp("model") / "penguins.knn"
    vizinho("fit", PENGUINS, "--target", "species", *FIXED_OPTIONS, "--model", path)
    return path


@pytest.fixture
def write_file():
    """A function that writes text to a file in the working directory, and returns the file's name."""

    def write_text(text, name="t.csv"):
        Path(name).write_text(text, encoding="utf-8")
        return name

    return write_text
