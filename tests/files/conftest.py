import pytest

from vizinho.files.reading import read_file


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text or bytes to a temporary file, and returns its path."""

    def write_content(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_content


@pytest.fixture
def read_content(write_file):
    """Return a function that calls `read_file` on a file with the specified content."""
    return lambda content, **options: read_file(write_file(content), **options)


@pytest.fixture
def read_column(read_content):
    """Return a function that reads cells as the column `x` of a file that has no other numbers or dates."""

    def read_cells(cells, **options):
        return read_content("x;y\n" + "".join(f"{cell};a\n" for cell in cells), **options)

    return read_cells
