"""Builds the C extensions in place, with whichever setuptools the machine has.

`setup.py build_ext` would read pyproject.toml first, whose licence field needs setuptools 77.
"""

import setuptools  # noqa: F401 (from Python 3.12, distutils exists only after this)

# isort: split
from distutils.core import run_setup

distribution = run_setup("setup.py", stop_after="init")
distribution.get_command_obj("build_ext").inplace = True
distribution.run_command("build_ext")
