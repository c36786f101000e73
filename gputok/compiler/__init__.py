"""Stage two: a `Definition` becomes the `Tables` that the kernels read."""
