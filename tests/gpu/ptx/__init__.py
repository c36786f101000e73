"""Executes a compiled kernel's PTX on the CPU, warp by warp.

It stops at an access that is misaligned or outside the tensors passed, at a barrier that not all threads
reach, and at a kernel that never ends. It lists the races. Registers and shared memory start as garbage.

It knows the integer instructions and basic float32. Any other raises NotImplementedError: add it to
`decode.py` and `arithmetic.c`. What it cannot see: faults of ptxas, which comes after PTX; stale caches, as
its memory is sequentially consistent; and a stray access that lands in another argument.
"""
