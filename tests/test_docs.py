"""Runs the examples in the README, the docs and the docstrings."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import vizinho
from vizinho.cli.arguments import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def parametrize_pages(language):
    """Run a test for each page that has code blocks in `language`."""
    pages = [page for page in PAGES if find_code_blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@parametrize_pages("python")
@pytest.mark.slow
def test_python_blocks_run(page):
    """Blocks marked `py` need a cluster or a GPU, and are not run."""
    namespace = {}
    for block in find_code_blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


@parametrize_pages("sh")
@pytest.mark.slow
def test_shell_blocks_run(page):
    """Blocks marked `bash` need a cluster, a GPU or the reader's own file, and are not run."""
    lines = "".join(find_code_blocks(page, "sh")).splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    for program, *arguments in filter(None, commands):
        assert program in ("vizinho", "pip", "make")
        if program == "vizinho":
            result = CliRunner().invoke(app, arguments)
            assert result.exit_code == 0, result.stderr


def test_relative_links_exist():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    ]
    assert links
    broken_links = [(page.name, link) for page, link in links if not (page.parent / link).exists()]
    assert broken_links == []


def test_docstring_examples_run():
    runner = doctest.DocTestRunner()
    for name in vizinho.__all__:
        value = getattr(vizinho, name)
        for test in doctest.DocTestFinder().find(value, name, globs={name: value}):
            runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
