import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def has_r_packages():
    if not shutil.which("Rscript"):
        return False
    command = ["Rscript", "-e", "library(class); stopifnot(packageVersion('reticulate') >= '1.39')"]
    return subprocess.run(command, capture_output=True).returncode == 0


def has_shared_python_library():
    library_directory = Path(sysconfig.get_config_var("LIBDIR") or ".")
    return any(library_directory.glob("libpython3.*.[sd][oy]*"))


@pytest.mark.slow
def test_r_examples_print_documented_output(tmp_path):
    if not has_r_packages():
        pytest.skip("R with class and reticulate 1.39 or later is not installed")
    if not has_shared_python_library():
        pytest.skip("reticulate needs a Python with a shared library")

    page = (ROOT / "docs" / "r.md").read_text("utf-8")
    code = "\n".join(re.findall(r"```r\n(.*?)```", page, re.DOTALL))
    script = tmp_path / "page.R"
    script.write_text(code, "utf-8")
    environment = os.environ | {"RETICULATE_PYTHON": sys.executable}
    process = subprocess.run(["Rscript", script], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    (expected_output,) = re.findall("^#> (.*)", code, re.MULTILINE)
    assert expected_output in process.stdout
