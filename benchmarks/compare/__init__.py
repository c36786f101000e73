"""gputok beside its peers on a CPU: `python -m benchmarks.compare`."""
