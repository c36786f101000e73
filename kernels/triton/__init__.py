"""The GPU back end: Triton kernels, one file a stage."""
