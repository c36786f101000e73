"""What tests in several folders share. The benchmarks use `specimens` and `cases`, which need no pytest."""
