"""The datasets. `base.py` states the protocol that they share, and `adapter.py` gives it to any other."""
