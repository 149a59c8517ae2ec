import re
import runpy
from pathlib import Path

BENCHMARK_PATH = Path(__file__).parents[2] / "benchmarks" / "gpu.py"


def test_every_implementation_finds_exact_neighbors(monkeypatch, capsys):
    script = runpy.run_path(str(BENCHMARK_PATH))
    script["TILE_SHAPES"][:] = [(3, 19)]
    monkeypatch.setattr(
        "sys.argv", ["gpu.py", "--rows=40", "--columns=12", "--queries=5", "-k3", "--repeats=1"]
    )
    script["main"]()
    agreements = dict(re.findall(r"^(\w+ \w+) .* ([\d.]+)%$", capsys.readouterr().out, re.MULTILINE))
    assert float(agreements.pop("torch TF32")) >= 60
    assert agreements == dict.fromkeys(["vizinho cuda", "vizinho cpu", "torch float32"], "100.00")
