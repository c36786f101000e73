"""Fuzzes one target with atheris (pip install atheris), by default for ten minutes.

    python tests/fuzz/run.py definition
    python tests/fuzz/run.py tables -max_total_time=60
    python tests/fuzz/run.py tables build/fuzz/tables/crash-...  # runs one finding again
    tests/safety/sanitized.sh fuzz native                        # C, with coverage and sanitizers

A target is a module with `seeds()`, `LONGEST_INPUT` and `check(data)`, which raises on a finding and returns
whether gputok accepted the input. It may have `mutator(mutate)`, which gives a mutator of its own.
"""

import os
import sys
import warnings
from importlib import import_module
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[2]
# For each target, the Python code whose branches guide the search. C brings its own coverage.
# The compiler is left out: instrumented, it makes the process grow by 60 kB a run.
GUIDES = {
    "definition": ["gputok.definition", "gputok.loading"],
    "genome": ["gputok.io.genome", "gputok.io.sequences"],
    "intervals": ["gputok.io.intervals", "gputok.io.tables", "gputok.io.text"],
    "native": [],
    "patterns": ["gputok.definition", "gputok.compiler.automata"],
    "sequences": ["gputok.io.sequences", "gputok.io.text", "gputok.io.formats"],
    "tables": ["gputok.io.tables", "gputok.io.text"],
    "variants": ["gputok.io.intervals", "gputok.io.tables", "gputok.data.datasets.variants"],
}


def main(name, *arguments):
    sys.path[:1] = [str(ROOT), str(ROOT / "tests")]
    # atheris picks by top-level package, and so would slow down the rest of gputok too.
    modules = (".".join(path.relative_to(ROOT).with_suffix("").parts) for path in ROOT.glob("gputok/**/*.py"))
    others = [module for module in modules if not module.startswith(tuple(GUIDES[name]))]
    import_module("torch")
    warnings.simplefilter("ignore", UserWarning)
    with atheris.instrument_imports(include=["gputok"], exclude=others):
        target = import_module(f"fuzz.{name}")
        # Some imports wait for their first use.
        for seed in target.seeds():
            target.check(seed)
    findings = Path(os.environ.get("GPUTOK_FUZZ_FOLDER", ROOT / "build" / "fuzz"), name)
    corpus = findings / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = ["-max_total_time=600", "-timeout=20", "-rss_limit_mb=3000", "-print_final_stats=1"]
    flags += [f"-max_len={target.LONGEST_INPUT}", f"-artifact_prefix={findings}/"]
    inputs = [str(corpus)] if all(argument.startswith("-") for argument in arguments) else []
    own = {"custom_mutator": target.mutator(atheris.Mutate)} if hasattr(target, "mutator") else {}
    atheris.Setup([sys.argv[0], *flags, *arguments, *inputs], target.check, **own)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in GUIDES:
        sys.exit(f"usage: run.py {{{','.join(GUIDES)}}} [libFuzzer flags] [input files]")
    main(*sys.argv[1:])
