import os
import signal
import stat
import subprocess
import sys

import pytest

from vizinho.files.atomic import atomic_write


def test_file_is_created_only_when_block_exits(tmp_path):
    path = tmp_path / "model.knn"
    with atomic_write(path) as file:
        file.write(b"new")
        assert not path.exists()
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="requires symbolic links and file modes")
def test_symlink_and_permissions_are_preserved(write_file, tmp_path):
    path = write_file("old")
    path.chmod(0o600)
    link = tmp_path / "link"
    link.symlink_to(path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_error_names_target_path(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match=r"absent.model\.knn"),
        atomic_write(tmp_path / "absent" / "model.knn"),
    ):
        pytest.fail("atomic_write did not raise")


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
def test_sigterm_removes_temporary_file(tmp_path):
    script = (
        "import signal; from vizinho.files.atomic import atomic_write\n"
        "with atomic_write('out'): signal.raise_signal(signal.SIGTERM)"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert process.returncode == 128 + signal.SIGTERM
    assert list(tmp_path.iterdir()) == []
