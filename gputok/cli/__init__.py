"""The `gputok` command. Only a command that runs imports torch, so `--help` answers at once."""

from __future__ import annotations

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from gputok.cli.arguments import parse_arguments
from gputok.cli.terminal import say

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and gives its exit status. Bad input is reported in one line on standard error."""
    arguments = parse_arguments(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name or a token that the terminal cannot show is no reason to stop.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(
                f"gputok {arguments.command}: warning: {message}"
            )
            import_module(f"gputok.cli.{arguments.command}").run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        _discard_output()
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except (ValueError, OSError, ImportError, MemoryError) as error:
        say(f"gputok {arguments.command}: error: {_describe(error)}")
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        return 1
    return 0


def _discard_output() -> None:
    """Python flushes standard output once more as it exits, and would complain a second time."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error) or "out of memory"
