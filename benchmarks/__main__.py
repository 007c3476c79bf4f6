"""Run the main races, print them as Markdown, and draw the chart."""

import argparse
import importlib
import statistics
import tempfile
import warnings
from pathlib import Path

import torch

from benchmarks import chart, racing, startup
from benchmarks.racing import OURS, Result, duration

SUITES = [
    "chains",
    "validation",
    "reading",
    "tables",
    "collating",
    "loading",
    "resuming",
    "preparing",
]


def report(result: Result) -> None:
    def timing(name: str) -> str:
        return f"{duration(result.median(name))} ±{result.spread(name) / 2:.0%}"

    head = f"| {result.race.name} | {timing(OURS)} / {result.race.unit} "
    for name in result.times:
        if name != OURS:
            print(f"{head}| {name} | {timing(name)} | {result.ratio(name):.3g} |", flush=True)
            head = "| | "


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=[*SUITES, "startup"])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    results = []
    print("| Work | typedpipes | Beside | Its time | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in SUITES if args.only is None else {args.only} & {*SUITES}:
            for race in importlib.import_module(f"benchmarks.{name}").races(Path(folder)):
                results.append(racing.run(race, args.rounds))
                report(results[-1])

    if checks := [each for each in results if each.race.name.startswith("validate")]:
        mean = statistics.geometric_mean(min(map(r.ratio, ("pydantic", "msgspec"))) for r in checks)
        print(f"\nvalidate: {mean:.2f}x the faster of pydantic and msgspec (geometric mean)")
    if args.only in (None, "startup"):
        times = startup.medians(args.rounds)
        print("\n| Start-up | Time | Share of `import torch` |\n|---|---|---|")
        for name, seconds in times.items():
            print(f"| {name} | {duration(seconds)} | {seconds / times['import torch']:.1%} |")
    if args.only is None:
        chart.draw(results, Path(__file__).parents[1] / "docs" / "speed.svg")


if __name__ == "__main__":
    main()
