"""`make gpu-check`, rehearsed, so that it starts on the day that there is a GPU."""

import os
import sys
from importlib import import_module

import pytest
from support.kit import run_python

from benchmarks.gpu_check.__main__ import ROUNDS, name_of, run_stage
from benchmarks.gpu_check.setting import Setting

pytestmark = pytest.mark.usefixtures("driver")


@pytest.mark.parametrize("stage", dict.fromkeys(name_of(stage) for stages in ROUNDS for stage in stages))
def test_each_stage_runs_kernels(driver, stage):
    import_module(f"benchmarks.gpu_check.{stage}").run(Setting(is_rehearsal=True))
    assert driver.launches


def test_the_command_prints_its_timings():
    result = run_python("-m", "benchmarks.gpu_check", "--rehearse", "characters")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "| One call on 8 x 128 bytes |" in result.stdout
    assert result.stdout.endswith("1 stages passed, 0 failed, 0 skipped\n")


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("echo Device not supported; exit 1", "skipped"),
        ('case "$*" in *--inside*) echo Invalid read; exit 1;; esac', "FAILED"),
    ],
)
def test_a_sanitizer_that_refuses_the_device_is_a_skip(monkeypatch, capsys, write, script, verdict):
    sanitizer = write("compute-sanitizer", f"#!/bin/sh\n{script}\n")
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", f"{sanitizer.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(sys, "argv", ["gpu_check"])
    assert run_stage("memory") == verdict
    assert ("Device not supported" if verdict == "skipped" else "Invalid read") in capsys.readouterr().out
