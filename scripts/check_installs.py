"""Installs the last commit in the ways that users do, each into a new environment outside the checkout.

    python scripts/check_installs.py [wheel] [sdist] [git] [lowest]

It needs a package index, and passes on pip's settings: PIP_CONSTRAINT can choose a CPU build of torch.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# torch and Triton are tried on a GPU. The other two need newer versions of the packages lowered here.
NOT_LOWERED = ("torch", "triton", "transformers", "ray")
WITHOUT_TRANSFORMERS = "not (datasets_reads or trainer_example or packed_sequences_do_not_see)"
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
        venv.create(folder / "venv", with_pip=True)

    def run(self, program: str, *arguments: str | Path, cwd: Path | None = None) -> None:
        print("$", program, *arguments, flush=True)
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [self.folder / "venv" / "bin" / program, *arguments]
        subprocess.run(command, check=True, cwd=cwd or self.folder, env=variables)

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
    } | {"gputok/kernels/native/_native.abi3.so", "gputok/io/sequences/_scan.abi3.so"}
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


def check_lowest(environment: Environment) -> None:
    """Builds with the lowest versions that pyproject.toml allows, and runs the tests that they permit."""
    clone = environment.clone()
    settings = tomllib.loads((clone / "pyproject.toml").read_text())
    extras = settings["project"]["optional-dependencies"]
    declared = [
        *settings["build-system"]["requires"],
        *settings["project"]["dependencies"],
        *extras["parquet"],
    ]
    lowest = [bound.replace(">=", "==") for bound in declared if not bound.startswith(NOT_LOWERED)]
    judges = [
        name for name in extras["test"] if not name.startswith(("accelerate", "datasets", *NOT_LOWERED))
    ]
    environment.install(*lowest, *judges)
    environment.install("--no-build-isolation", *lowest, "--editable", clone)
    environment.run("gputok", "demo")
    names = ("compiler", "encoding", "kernels", "test_parity.py", "io", "data", "corpus", "cli", "fuzz")
    folders = [f"tests/{name}" for name in names]
    environment.run("pytest", "-q", "-m", "not triton", "-k", WITHOUT_TRANSFORMERS, *folders, cwd=clone)


CHECKS = {"wheel": check_wheel, "sdist": check_sdist, "git": check_git, "lowest": check_lowest}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= CHECKS.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or CHECKS:
        with tempfile.TemporaryDirectory() as folder:
            CHECKS[name](Environment(Path(folder)))
        print(f"{name}: passed", flush=True)
