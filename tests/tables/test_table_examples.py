import re
import runpy
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def numbers_printed(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return [int(number) for number in re.findall(r"\d+", capsys.readouterr().out)]


def test_the_classifier_learns_from_every_row(monkeypatch, capsys):
    correct, total = numbers_printed("csv_batches.py", monkeypatch, capsys)
    assert total == 150
    assert correct >= 135


def test_buckets_keep_every_text_and_need_less_padding(monkeypatch, capsys):
    texts, padding, bucketed, less = numbers_printed("bucketed_text.py", monkeypatch, capsys)
    assert texts == bucketed > 100
    assert less < padding / 2
