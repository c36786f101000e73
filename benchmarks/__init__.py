"""Benchmarks and the GPU check. Run them from the project's root with `python -m benchmarks...`."""
