"""`python -m gputok` is the `gputok` command."""

import sys

from gputok.cli import main

if __name__ == "__main__":
    sys.exit(main())
