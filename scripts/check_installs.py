"""Installs the last commit in the ways that users do, each into a new environment outside the checkout.

It needs a package index, and passes on pip's settings: PIP_CONSTRAINT can choose a CPU build of torch.
`lowest` ignores that constraint, and downloads the oldest torch, which takes 3 GB.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
NEED_A_NEWER_HUB_CLIENT = ("accelerate", "datasets", "transformers")
# These need transformers or a newer Triton, or take minutes and do not depend on the versions.
NOT_ON_THE_LOWEST = (
    *("loading", "kernels", "gpu", "benchmarks", "safety"),
    *("test_manual.py", "data/test_fine_tuning_examples.py"),
)
NEED_TRANSFORMERS = (
    *("datasets_reads", "trainer", "do_not_see", "no_glue", "to_hf", "AutoTokenizer"),
    *("ranks_epochs_and_resuming", "skip_first_batches", "unpacked_states"),
)
BESIDE_TRANSFORMERS = """
import gputok, kernels, transformers
assert "gputok" not in kernels.__file__
tok = gputok.Tokenizer.from_pretrained("dna")
tok.save_pretrained("saved")
expected = transformers.AutoTokenizer.from_pretrained("saved")("ACGTn").input_ids
assert tok.to_hf()("ACGTn").input_ids == tok("ACGTn").input_ids[0].tolist() == expected
"""


class Environment:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        venv.create(folder / "venv", with_pip=True)

    def run(self, program: str, *arguments: str | Path, cwd: Path | None = None) -> None:
        print("$", program, *arguments, flush=True)
        command = [self.folder / "venv" / "bin" / program, *arguments]
        subprocess.run(command, check=True, cwd=cwd or self.folder, env=self.variables)

    def install(self, *requirements: str | Path) -> None:
        self.run("pip", "install", "--quiet", "--no-compile", *requirements)

    def clone(self) -> Path:
        subprocess.run(["git", "clone", "--quiet", ROOT, self.folder / "clone"], check=True)
        return self.folder / "clone"

    def build(self, kind: str) -> Path:
        self.install("build")
        self.run("pyproject-build", f"--{kind}", "--outdir", "dist", self.clone())
        return next((self.folder / "dist").iterdir())

    def run_demo(self) -> None:
        self.run("python", "-c", "from importlib.util import find_spec; assert not find_spec('tokenizers')")
        self.run("gputok", "demo")


def check_wheel(environment: Environment) -> None:
    wheel, clone = environment.build("wheel"), environment.folder / "clone"
    listed = subprocess.check_output(["git", "ls-files", "gputok", "kernels"], cwd=clone, text=True).split()
    expected = {
        f"gputok/{name.removeprefix('gputok/')}"
        for name in listed
        if not name.endswith((".c", ".h")) and name != "gputok/kernels"
    }
    # Each C extension has a stub.
    expected |= {name.replace(".pyi", ".abi3.so") for name in expected}
    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    if shipped != expected:
        sys.exit(
            f"the wheel lacks {sorted(expected - shipped)}, and should not hold {sorted(shipped - expected)}"
        )
    environment.install(wheel)
    environment.run_demo()
    environment.install("abi3audit", "kernels", f"{wheel}[transformers]")
    environment.run("abi3audit", "--strict", "--summary", wheel)
    environment.run("python", "-c", BESIDE_TRANSFORMERS)


def check_sdist(environment: Environment) -> None:
    environment.install(environment.build("sdist"))
    environment.run_demo()


def check_git(environment: Environment) -> None:
    environment.install(f"git+{ROOT.as_uri()}")
    environment.run_demo()


def check_beside(environment: Environment) -> None:
    """Models pin old libraries: DNABERT-2 transformers 4.29.2, and Evo 2 torch 2.6."""
    clone = environment.clone()
    environment.install(clone, "transformers==4.29.2")
    environment.run("gputok", "demo")
    environment.variables.pop("PIP_CONSTRAINT", None)
    environment.install("--dry-run", clone, "torch==2.6.0")


def check_lowest(environment: Environment) -> None:
    """Builds with the lowest versions that pyproject.toml allows, and runs the tests that they permit."""
    environment.variables.pop("PIP_CONSTRAINT", None)
    clone = environment.clone()
    settings = tomllib.loads((clone / "pyproject.toml").read_text())
    extras = settings["project"]["optional-dependencies"]
    declared = [
        *settings["build-system"]["requires"],
        *settings["project"]["dependencies"],
        *extras["parquet"],
    ]
    # The tests hold pickles from NumPy 2, which NumPy reads from 1.26.1 on.
    lowest = [bound.replace(">=", "==").replace("numpy==1.26", "numpy==1.26.1") for bound in declared]
    tools = [name for name in extras["test-tools"] if not name.startswith(NEED_A_NEWER_HUB_CLIENT)]
    environment.install(*lowest, *tools)
    environment.install("--no-build-isolation", *lowest, "--editable", clone)
    environment.run("gputok", "demo")
    skipped = [f"--ignore=tests/{name}" for name in NOT_ON_THE_LOWEST]
    chosen = f"not ({' or '.join(NEED_TRANSFORMERS)})"
    environment.run("pytest", "-q", "-m", "not triton", "-k", chosen, *skipped, cwd=clone)


def check_released(environment: Environment, program: Path) -> None:
    environment.install(f"{environment.clone()}[transformers]")
    environment.run("python", program)


def main() -> None:
    checks: dict[str, Callable[[Environment], None]] = {
        "wheel": check_wheel,
        "sdist": check_sdist,
        "git": check_git,
        "beside": check_beside,
        "lowest": check_lowest,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"of {', '.join(checks)} and released; by default all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the environments in this folder")
    parser.add_argument(
        "--release-check",
        type=Path,
        default=ROOT / "../shared/checks/released.py",
        metavar="PROGRAM",
        help="a program written against earlier releases, which `released` runs if it exists",
    )
    arguments = parser.parse_args()
    if arguments.release_check.exists():
        checks["released"] = partial(check_released, program=arguments.release_check.resolve())
    if missing := set(arguments.checks) - checks.keys():
        parser.error(f"cannot run {', '.join(sorted(missing))}: the checks are {', '.join(checks)}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.checks or checks:
            folder = Path(arguments.keep or scratch, name).resolve()
            checks[name](Environment(folder))
            if not arguments.keep:
                shutil.rmtree(folder)
            print(f"{name}: passed", flush=True)


if __name__ == "__main__":
    main()
