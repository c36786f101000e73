"""The CPU back end: a C extension with a vector loop for each instruction set."""
