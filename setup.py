"""Builds the C extension, and installs `kernels/` as `gputok.kernels`.

`kernels/` has no `__init__.py`: with one, it would shadow the `kernels` package that transformers imports.
"""

from pathlib import Path

from setuptools import Extension, find_packages, setup

NATIVE = Path("kernels/native")

setup(
    packages=[
        *find_packages(include=["gputok*"], exclude=["gputok.kernels*"]),
        "gputok.kernels",
        "gputok.kernels.native",
        "gputok.kernels.triton",
    ],
    package_dir={"gputok": "gputok", "gputok.kernels": "kernels"},
    package_data={"": ["py.typed", "*.pyi", "*.json"]},
    include_package_data=False,
    ext_modules=[
        Extension(
            "gputok.kernels.native._native",
            sources=sorted(map(str, NATIVE.glob("*.c"))),
            depends=sorted(map(str, NATIVE.glob("*.h"))),
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden", "-pthread"],
            extra_link_args=["-pthread"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
