"""Builds the C extensions, and installs `kernels/` as `gputok.kernels`.

`kernels/` has no `__init__.py`: with one, it would shadow the `kernels` package that transformers imports.
"""

from pathlib import Path

from setuptools import Extension, find_packages, setup


def extension(name: str, folder: str) -> Extension:
    """All the C in a folder, built once for every CPython from 3.11."""
    return Extension(
        name,
        sources=sorted(map(str, Path(folder).glob("*.c"))),
        depends=sorted(
            str(header)
            for top in ("gputok/data", "gputok/io", "kernels")
            for header in Path(top).rglob("*.h")
        ),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=["-O3", "-std=gnu11", "-fvisibility=hidden", "-pthread"],
        extra_link_args=["-pthread"],
        py_limited_api=True,
    )


setup(
    packages=[
        *find_packages(include=["gputok*"], exclude=["gputok.kernels*"]),
        "gputok.kernels",
        "gputok.kernels.native",
        "gputok.kernels.triton",
        "gputok.kernels.triton.models",
    ],
    py_modules=["gputok_lightning"],
    package_dir={"gputok": "gputok", "gputok.kernels": "kernels"},
    package_data={"": ["py.typed", "*.pyi", "*.json"]},
    include_package_data=False,
    ext_modules=[
        extension("gputok.kernels.native._native", "kernels/native"),
        extension("gputok.data.datasets._tiling", "gputok/data/datasets"),
        extension("gputok.data.draws._mixing", "gputok/data/draws"),
        extension("gputok.io.gather._gather", "gputok/io/gather"),
        extension("gputok.io.sequences._scan", "gputok/io/sequences"),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
