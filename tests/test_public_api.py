"""The public API is documented in numpydoc format, and its types help a user's type checker."""

import doctest
import inspect
import re
import subprocess
import sys
from enum import Enum
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator

import vizinho

ROOT = Path(__file__).parents[1]
TYPED_SCRIPT_PATH = ROOT / "tests" / "typed_script.py"

SECTION_HEADER = re.compile(r"^(\w[\w ]*)\n-{3,}$", re.MULTILINE)
#: An unindented line of a section, such as "X : ndarray", "a, b : int" or "**options".
ENTRY_NAMES = re.compile(r"^([\w*][\w*, ]*?)(?: :.*)?$", re.MULTILINE)

PUBLIC_OBJECTS = {name: getattr(vizinho, name) for name in vizinho.__all__}
ESTIMATOR_CLASSES = [
    value for value in PUBLIC_OBJECTS.values() if inspect.isclass(value) and issubclass(value, BaseEstimator)
]


def parse_sections(documented):
    """Return the text of each section of an object's docstring, by title."""
    _, *titles_and_texts = SECTION_HEADER.split(inspect.getdoc(documented) or "")
    return dict(zip(titles_and_texts[::2], titles_and_texts[1::2], strict=True))


def get_documented_names(documented, *titles):
    sections = parse_sections(documented)
    entries = [entry for title in titles for entry in ENTRY_NAMES.findall(sections.get(title, ""))]
    return {name.strip(" *") for entry in entries for name in entry.split(",")}


def get_parameter_names(function):
    names = inspect.signature(function).parameters
    return {name for name in names if name not in ("self", "cls") and not name.startswith("_")}


def is_defined_in_package(value):
    return getattr(value, "__module__", "").startswith("vizinho.")


def is_method(member):
    return inspect.isfunction(member) or inspect.ismethod(member)


def iter_public_functions():
    """Yield the name and value of each public function, and of each public method that this package defines."""
    for name, value in PUBLIC_OBJECTS.items():
        if not inspect.isclass(value):
            yield name, value
            continue
        for method_name, method in inspect.getmembers(value, is_method):
            if not method_name.startswith("_") and is_defined_in_package(method):
                yield f"{name}.{method_name}", method


PUBLIC_FUNCTIONS = dict(iter_public_functions())
PUBLIC_CLASSES = {name: value for name, value in PUBLIC_OBJECTS.items() if inspect.isclass(value)}


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_function_documents_its_parameters_and_result(name):
    function = PUBLIC_FUNCTIONS[name]
    assert inspect.getdoc(function)
    documented_names = get_documented_names(function, "Parameters")
    assert get_parameter_names(function) <= documented_names

    signature = inspect.signature(function)
    accepts_any_keyword = any(
        parameter.kind is inspect.Parameter.VAR_KEYWORD for parameter in signature.parameters.values()
    )
    if not accepts_any_keyword:
        assert documented_names <= get_parameter_names(function)
    assert signature.return_annotation is not inspect.Signature.empty
    if signature.return_annotation not in (None, "None"):
        assert parse_sections(function).keys() & {"Returns", "Yields"}


@pytest.mark.parametrize("name", PUBLIC_CLASSES)
def test_class_documents_its_parameters(name):
    public_class = PUBLIC_CLASSES[name]
    assert public_class.__doc__
    if not issubclass(public_class, BaseException | Enum):
        # A result class lists its fields under Attributes.
        documented_names = get_documented_names(public_class, "Parameters", "Attributes")
        assert get_parameter_names(public_class) <= documented_names


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_estimator_documents_exactly_its_parameters_and_fitted_attributes(estimator_class):
    assert get_documented_names(estimator_class, "Parameters") == get_parameter_names(estimator_class)
    assert {"See Also", "Examples"} <= parse_sections(estimator_class).keys()

    estimator = estimator_class(1).fit([[0], [1], [3]], [0, 1, 1])
    names = [*dir(estimator_class), *vars(estimator)]
    fitted_attributes = {name for name in names if name.endswith("_") and not name.startswith("_")}
    assert get_documented_names(estimator_class, "Attributes") == fitted_attributes


@pytest.mark.parametrize("estimator_class", ESTIMATOR_CLASSES)
def test_estimator_exposes_no_internals(estimator_class):
    assert not {"KIND", "adopt", "fit_partitions", "with_index"} & set(dir(estimator_class))


def test_examples_of_inherited_estimator_methods_run():
    """doctest's finder skips inherited methods, so the test of the classes' docstrings does not reach these."""
    methods = {
        method.__qualname__: method
        for name, method in PUBLIC_FUNCTIONS.items()
        if name != method.__qualname__ and PUBLIC_OBJECTS[name.partition(".")[0]] in ESTIMATOR_CLASSES
    }
    runner = doctest.DocTestRunner()
    for name, method in methods.items():
        runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(method), {}, name, None, None))
    assert runner.tries > 0
    assert runner.failures == 0


def test_mypy_accepts_valid_code_and_rejects_mistakes():
    """Each mistake in the script has a `type: ignore[code]` comment, which is an error unless mypy needs it."""
    # With the project's own configuration, mypy reuses the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", "--warn-unused-ignores", TYPED_SCRIPT_PATH]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stdout + result.stderr
