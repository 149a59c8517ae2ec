"""Runs the notebooks and compares their stored outputs. As a script, it updates those outputs."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK_PATHS = sorted((Path(__file__).parents[1] / "examples").glob("*.ipynb"))
IMAGE_PLACEHOLDER = "<image>"

#: A last cell that asserts what the notebooks' text says about their results.
ASSERTION_CELL = """
test_errors = {k: 1 - KNNClassifier(k).fit(X_train, y_train).score(X_test, y_test) for k in (1, chosen, 101)}
assert scale_errors["standard"] < 0.1 and scale_errors[None] > 0.4
assert abs(bayes_error - bayes_test_error) < 0.015
assert bayes_error < test_errors[chosen] < min(test_errors[1], test_errors[101]) - 0.03
assert variances[0] > 10 * biases[0] and biases[-1] > 10 * variances[-1]
"""


def execute_notebook(notebook):
    environment = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    return NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(env=environment)


def get_output_text(output):
    data = output.get("data", {})
    if "image/png" in data:
        return IMAGE_PLACEHOLDER  # Pixels differ between versions of Matplotlib.
    return data.get("text/html") or data.get("text/plain") or output.text


def collect_outputs(notebook):
    texts = [get_output_text(output) for cell in notebook.cells for output in cell.get("outputs", [])]
    return [text for text in texts if "font cache" not in text]


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOK_PATHS, ids=lambda path: path.stem)
def test_notebook_reproduces_stored_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    stored_outputs = collect_outputs(notebook)
    notebook.cells.append(nbformat.v4.new_code_cell(ASSERTION_CELL))
    assert collect_outputs(execute_notebook(notebook)) == stored_outputs, "Run `make notebooks`."
    assert stored_outputs.count(IMAGE_PLACEHOLDER) == 7
    assert "Warning" not in "".join(stored_outputs)


def update_notebooks():
    for path in NOTEBOOK_PATHS:
        notebook = execute_notebook(nbformat.read(path, as_version=4))
        notebook.metadata.language_info = {"name": "python"}
        nbformat.write(notebook, path)


if __name__ == "__main__":
    update_notebooks()
