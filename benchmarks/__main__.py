"""Run the races that have targets, print them as Markdown, and draw the chart."""

import argparse
import statistics
import tempfile
import warnings
from pathlib import Path

import torch

from benchmarks import chains, chart, loading, racing, reading, startup, validation
from benchmarks.racing import OURS, Result, duration

SUITES = {"chains": chains, "validation": validation, "reading": reading, "loading": loading}


def report(result: Result) -> None:
    race = result.race

    def timing(name: str) -> str:
        return f"{duration(result.median(name))} ±{result.spread(name) / 2:.0%}"

    head = f"| {race.name} | {timing(OURS)} / {race.unit} "
    for name in result.times:
        if name != OURS:
            target = race.targets.get(name)
            verdict = f"{target:.3g}{', missed' * (result.ratio(name) < target)}" if target else ""
            print(f"{head}| {name} | {timing(name)} | {result.ratio(name):.3g} | {verdict} |")
            head = "| | "


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=[*SUITES, "startup"])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.multiprocessing.set_start_method("fork")

    results = []
    print("| Work | typedpipes | Beside | Its time | Ratio | Target |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, suite in SUITES.items():
            for race in suite.races(Path(folder)) if args.only in (None, name) else ():
                results.append(racing.run(race, args.rounds))
                report(results[-1])

    if checks := [each for each in results if each.race.name.startswith("validate")]:
        mean = statistics.geometric_mean(min(map(r.ratio, ("pydantic", "msgspec"))) for r in checks)
        print(
            f"\nvalidate: {mean:.2f}x the faster of pydantic and msgspec (geometric mean; target 2)"
        )
    if args.only in (None, "startup"):
        times = startup.medians(args.rounds)
        print("\n| Start-up | Time | Share of `import torch` |\n|---|---|---|")
        for name, seconds in times.items():
            print(f"| {name} | {duration(seconds)} | {seconds / times['import torch']:.1%} |")
    if args.only is None:
        chart.draw(results, Path(__file__).parents[1] / "docs" / "speed.svg")


if __name__ == "__main__":
    main()
