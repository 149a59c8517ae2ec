"""Benchmarks. Run `make bench`, `make bench-accuracy` or `make bench-gpu`."""
