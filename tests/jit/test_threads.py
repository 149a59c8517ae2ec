import pytest

from vizinho.jit.threads import resolve_thread_count


@pytest.mark.parametrize(("n_jobs", "expected_count"), [(-1, 1), (-9, 1), (None, 1), (3, 3)])
def test_omp_num_threads_limits_only_negative_n_jobs(monkeypatch, n_jobs, expected_count):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert resolve_thread_count(n_jobs) == expected_count
