"""Checks and times gputok on a GPU, with nothing but torch, Triton and NumPy."""
