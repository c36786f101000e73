"""Runs the code that gputok has for GPUs on a machine without one.

| Module | Stands in for |
|---|---|
| `ptx/` | The GPU's processors: it executes compiled kernels |
| `drivers.py`, `signature.py` | Triton's driver, which loads and launches them |
| `pretend/` | torch's CUDA runtime: two devices, streams, pinned memory and graphs |

`conftest.py` says how the tests in this folder get their device.
"""
