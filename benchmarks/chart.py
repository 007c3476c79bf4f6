"""The README's chart."""

import re
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

from benchmarks.racing import OURS, Result

#: Yardsticks, and not libraries that a user could choose.
YARDSTICK = re.compile("hand-written|itself|no decorator|normal run|a whole epoch")


def fastest_peer(result: Result) -> str | None:
    return min(
        (name for name in result.times.keys() - {OURS} if not YARDSTICK.match(name)),
        key=result.median,
        default=None,
    )


def draw(results: list[Result], path: Path) -> None:
    rows = [(each, peer) for each in results if (peer := fastest_peer(each))]
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 10})
    figure = Figure(figsize=(8.5, 0.32 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    ratios = [each.ratio(peer) for each, peer in rows]
    bars = axes.barh([each.race.name for each, _ in rows], ratios, color="#3b6ea5", height=0.6)
    labels = [f"{ratio:.1f}x {peer}" for ratio, (_, peer) in zip(ratios, rows, strict=True)]
    axes.bar_label(bars, labels, padding=4)
    axes.axvline(1, color="#999999", linewidth=1, zorder=0)
    axes.set(xlim=(0, max(ratios) * 1.35), xlabel="Speed, as a multiple of the fastest peer's")
    axes.invert_yaxis()
    axes.margins(y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
