# The GPU's tests and benchmark. They have their own environment, so that nothing else needs torch.

PYTHON ?= python3
GPU_VENV := .venv-gpu
# Each CUDA build of torch requires one release of Triton, so the two are pinned together.
GPU_PACKAGES ?= torch==2.16.0 triton==3.9.0

.PHONY: test-gpu bench-gpu

test-gpu: $(GPU_VENV)/ready
	$(GPU_VENV)/bin/python -m pytest tests/gpu

bench-gpu: $(GPU_VENV)/ready
	$(GPU_VENV)/bin/python benchmarks/gpu.py $(ARGS)

$(GPU_VENV)/ready: pyproject.toml gpu.mk
	$(PYTHON) -m venv $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install --quiet --no-compile --editable . $(GPU_PACKAGES) hypothesis pytest
	touch $@
