"""The manual's examples, and the demo, run as they are written."""

import re
from pathlib import Path

import pytest
from kit import run_python, run_script

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

#: A Python block, and what it prints if a text block follows at once.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)


def without_line_numbers(text):
    return " ".join(re.sub(r"\w+\.py:\d+", "FILE:LINE", text).split())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, tmp_path):
    examples = EXAMPLE.findall(page.read_text())
    printed = run_script(tmp_path, "\n".join(code for code, _ in examples))
    for _, output in examples:
        assert without_line_numbers(output) in without_line_numbers(printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_demo(tmp_path):
    result = run_python(ROOT / "examples" / "digits.py", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"accuracy: ([\d.]+)%", result.stdout)[1]) > 90
    assert "png is a float image on the scale of 0 to 255" in result.stdout
    assert re.search(r"source +\S+/copy-0003.tar/000912.png, worker [01]", result.stdout)
