"""Runs every Python example of the manual, and follows its links."""

import re
import subprocess
import sys

import pytest
import torch
from support.manual import EXAMPLE, PAGES, program_of, write_inputs


@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page)], ids=lambda p: p.name)
def test_examples(page, tmp_path):
    program = program_of(page)
    write_inputs(tmp_path, program)
    (tmp_path / "example.py").write_text(
        program if torch.cuda.is_available() else program.replace('"cuda"', '"cpu"')
    )
    result = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
