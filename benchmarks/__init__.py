"""Benchmarks and the GPU check. Run them from the project's root with `python -m benchmarks...`."""

import sys
from pathlib import Path

# They share the generated sequences and tokenizers in tests/support.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
