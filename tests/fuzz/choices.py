"""A fuzzer's bytes, read as a series of decisions."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path


class Choices:
    """Once the bytes run out, every decision takes its first alternative."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def take(self, size):
        self._at += size
        return self._data[self._at - size : self._at]

    def rest(self):
        return self.take(len(self._data))

    def below(self, limit):
        return int.from_bytes(self.take(1 if limit <= 256 else 2), "little") % limit

    def flag(self):
        return bool(self.below(2))

    def pick(self, alternatives):
        return alternatives[self.below(len(alternatives))]

    def several(self, alternatives, most):
        return [self.pick(alternatives) for _ in range(self.below(most + 1))]


@cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="gputok-fuzz-")
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


def folder_holding(files):
    """The scratch folder, with these files and no others."""
    for path in _scratch().iterdir():
        path.unlink()
    for name, content in files.items():
        (_scratch() / name).write_bytes(content)
    return _scratch()
