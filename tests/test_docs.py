"""The manual's links lead somewhere, its commands parse, its reference is current, and the README's test passes."""

import re
import shlex
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

from triton_chaos.cli import COMMANDS
from triton_chaos.inject.spec import FaultSpec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()


@each_page
def test_commands_use_options_and_faults_that_exist(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^ {4,}(?:\$ )?|`)triton-chaos-proxy ([^`\n'|]*)", text, re.MULTILINE):
        words = shlex.split(line, comments=True)
        module = words[0].replace("-", "_") if words[0] in COMMANDS else "run"
        command = import_module(f"triton_chaos.cli.{module}").command
        commands = [command, *getattr(command, "commands", {}).values()]
        known = {"--help"} | {name for each in commands for param in each.params for name in param.opts}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known, line
    own = re.findall(r'name = "(\w+)"', text)
    for spec in re.findall(r"--fault ([a-z_]+(?::[^\s`]+)?)", text):
        assert spec.split(":")[0] in own or FaultSpec.parse(spec)


def test_the_reference_is_current():
    """In a process of its own, which knows none of the faults that other tests register."""
    code = "import generate_reference as it; assert it.PAGE.read_text() == it.reference()"
    status = subprocess.call([sys.executable, "-c", code], cwd=ROOT / "docs")
    assert status == 0, "run: python docs/generate_reference.py"


@pytest.mark.real_triton
def test_the_readmes_test_passes(tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    (tmp_path / "test_example.py").write_text(example)
    result = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert "1 passed" in result.stdout, result.stdout
