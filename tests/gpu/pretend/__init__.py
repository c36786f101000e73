"""A machine with two pretend GPUs, for a torch that has none. `install.install()` sets it up, for good.

Its tensors say that they are on "cuda:0" or "cuda:1", and hold real values in the host's memory. Kernels are
compiled, and their PTX is executed. All work is done at once, and beside it `streams.py` keeps track of what
a real device would be sure to have finished.

It raises what CUDA would: for tensors on different devices, a launch on a device that is not current, a wait
during graph capture, and use after a fork. What CUDA lets pass, and gets wrong only now and then, it notes
in `streams.faults`: use across streams without an event, a free without `record_stream`, pinned memory that
changes under a copy, a "non-blocking" copy from pageable memory, and a graph that outlives its inputs.

It says nothing about speed, and `torch.compile` only imitates a trace on it.
"""
