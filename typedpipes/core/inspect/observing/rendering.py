"""An observation as text for a terminal, as HTML for a notebook, and as JSON."""

import textwrap
from base64 import b64encode
from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from rich.cells import cell_len, chop_cells

from typedpipes.core.inspect.layout import clipped, columns, error_text, many
from typedpipes.core.inspect.observing.fields import FieldObservation, StageObservation
from typedpipes.core.inspect.observing.images import THUMBNAIL_SIDE

type Stages = Sequence[StageObservation]

_WIDTH = 80
_NAME_WIDTH = 24
_HEADINGS = ("field", "type", "dtype", "shape", "range")

# Translucent colours and `currentColor` suit a light notebook and a dark one.
_STYLE = """
.typedpipes table { border-collapse: collapse; font-size: 13px; table-layout: auto; margin: 0 }
.typedpipes table tbody tr { background: none }
.typedpipes table :is(th, td) { text-align: left; padding: 3px 10px; vertical-align: middle }
.typedpipes td { font-family: ui-monospace, monospace; white-space: nowrap }
.typedpipes td:first-child { white-space: normal; overflow-wrap: anywhere; min-width: 10em }
.typedpipes .stage th { background: #8882; border-top: 1px solid #8886 }
.typedpipes .stage span { font-weight: normal; opacity: .7; margin-left: 1em }
.typedpipes .stage span:last-child { float: right }
.typedpipes mark { background: #3b82f638; color: inherit; padding: 1px 3px; margin: 0 -3px }
.typedpipes .warning td { background: #f59e0b30; font-family: inherit; white-space: pre-wrap }
.typedpipes :is(img, svg) { display: inline; vertical-align: middle; margin: 0 3px 0 0 }
.typedpipes img { image-rendering: pixelated; object-fit: contain }
.typedpipes svg { fill: currentColor; opacity: .55 }
"""


def as_text(stages: Stages, complete: bool, error: Exception | None) -> str:
    """A block for each stage, in 80 columns."""
    shown = [each for stage in stages if _shows_fields(stage, stages) for each in stage.fields]
    rows = iter(_aligned(shown))
    lines = []
    for number, stage in enumerate(stages, 1):
        counts = _counts(stage, stages)
        title = clipped(_title(stage, number), _WIDTH - len(counts) - cell_len(stage.site) - 4)
        title += f"  {stage.site}"
        lines.append(title + counts.rjust(_WIDTH - cell_len(title)))
        if _shows_fields(stage, stages):
            lines += [next(rows) for _ in stage.fields]
        if stage.removed:
            lines += _wrapped(", ".join(stage.removed), "  - ")
        for warning in stage.warnings:
            lines += _wrapped(warning, "  ! ")
    lines += ["", *_wrapped(_verdict(stages, complete, error), "")]
    if any(each.changed for each in shown):
        lines.append(
            "Marks: * changed by the stage, + new, - removed, ? not always there, ! warning."
        )
    # `textwrap` counts characters, and some take two columns.
    return "\n".join("\n".join(chop_cells(line, _WIDTH)) for line in lines)


def _aligned(fields: list[FieldObservation]) -> list[str]:
    """The fields in shared columns. A row that is too wide for them goes on two lines."""
    rows = [
        [
            f"  {'+' if 'new' in each.changed else ' '} {clipped(each.title, _NAME_WIDTH)}",
            *(
                f"{'*' if text and aspect in each.changed else ' '}{text}"
                for aspect, text in each.cells.items()
            ),
        ]
        for each in fields
    ]
    fitting = sorted(rows, key=lambda row: sum(map(cell_len, row)))
    while max(map(cell_len, lines := columns(fitting, gap=1)), default=0) > _WIDTH:
        fitting.pop()
    aligned = dict(zip(map(id, fitting), lines, strict=True))
    return [
        aligned.get(id(row))
        or textwrap.fill(" ".join(filter(str.strip, row)), _WIDTH, subsequent_indent=" " * 8)
        for row in rows
    ]


def _wrapped(text: str, mark: str) -> Iterator[str]:
    indent = " " * len(mark)
    for number, line in enumerate(text.split("\n")):
        first = indent if number else mark
        yield from textwrap.wrap(line, _WIDTH, initial_indent=first, subsequent_indent=indent)


def _shows_fields(stage: StageObservation, stages: Stages) -> bool:
    return not (stage.sources and stage.is_unchanged) or stage is stages[-1]


def _title(stage: StageObservation, number: int) -> str:
    reads = f" <- {', '.join(map(str, stage.sources))}" * (stage.sources not in ([], [number - 1]))
    return f"{number} {stage.stage}{reads}"


def _counts(stage: StageObservation, stages: Stages) -> str:
    same = "no change, " * (not _shows_fields(stage, stages) and stage.elements_out > 0)
    read = "" if stage.elements_in is None else f"{stage.elements_in:,} in, "
    return f"{same}{read}{stage.elements_out:,} out"


def _verdict(stages: Stages, complete: bool, error: Exception | None) -> str:
    count = many(stages[-1].elements_out, "element")
    if error is not None:
        return f"The pipe failed after {count}.\n{error_text(error)}"
    warnings = sum(len(stage.warnings) for stage in stages)
    extent = f"the whole pipe, {count}" if complete else f"the first {count}"
    return f"Observed {extent}, with {many(warnings, 'warning') if warnings else 'no warnings'}."


def as_html(stages: Stages, complete: bool, error: Exception | None) -> str:
    """One table, with no script and nothing to fetch."""
    width = len(_HEADINGS) + 2

    def wide(kind: str, tag: str, content: str) -> str:
        return f'<tr class="{kind}"><{tag} colspan="{width}">{content}</{tag}></tr>'

    headings = "".join(f"<th>{text}</th>" for text in (*_HEADINGS, "histogram", "examples"))
    rows = []
    for number, stage in enumerate(stages, 1):
        notes = f"<span>{escape(stage.site)}</span><span>{_counts(stage, stages)}</span>"
        rows.append(wide("stage", "th", escape(_title(stage, number)) + notes))
        if _shows_fields(stage, stages):
            rows += map(_html_row, stage.fields)
        if stage.removed:
            rows.append(wide("removed", "td", f"<del>{escape(', '.join(stage.removed))}</del>"))
        rows += [wide("warning", "td", f"⚠ {escape(text)}") for text in stage.warnings]
    verdict = escape(_verdict(stages, complete, error))
    if error is None:
        verdict += " <mark>Highlights</mark> are what a stage changed."
    return (  # The other two classes keep a notebook from reading `$` in users' text as a formula.
        f'<div class="typedpipes tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
        f"<table><thead><tr>{headings}</tr></thead><tbody>{''.join(rows)}</tbody></table>"
        f'<p style="white-space: pre-wrap">{verdict}</p></div>'
    )


def _html_row(field: FieldObservation) -> str:
    cells = [
        f"<mark>{escape(text)}</mark>" if text and aspect in field.changed else escape(text)
        for aspect, text in {"new": field.title, **field.cells}.items()
    ]
    cells.append(_histogram(field.numbers.histogram() if field.numbers else []))
    size = f'width="{THUMBNAIL_SIDE}" height="{THUMBNAIL_SIDE}"'
    cells.append(
        "".join(
            f'<img {size} alt="example" src="data:image/png;base64,{b64encode(png).decode()}">'
            for png in (field.arrays.thumbnails if field.arrays else ())
        )
    )
    return f"<tr>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"


def _histogram(counts: list[int]) -> str:
    if not any(counts):
        return ""
    heights = [max(count / max(counts), 0.06 * bool(count)) for count in counts]
    bars = (
        f'<rect x="{at}" y="{1 - height:.2f}" width="0.85" height="{height:.2f}"/>'
        for at, height in enumerate(heights)
    )
    box = f'viewBox="0 0 {len(counts)} 1" preserveAspectRatio="none"'
    return f'<svg width="100" height="22" {box}>{"".join(bars)}</svg>'


def as_json(stages: Stages, complete: bool, error: Exception | None) -> dict[str, Any]:
    """Every stage and every field, changed or not."""

    def facts(field: FieldObservation) -> dict[str, object]:
        names = ("name", "type", "dtype", "shape", "range", "optional", "changed")
        return {name: getattr(field, name) for name in names} | {
            "nonfinite": field.numbers.nonfinite if field.numbers else 0,
            "histogram": field.numbers.histogram() if field.numbers else [],
        }

    return {
        "complete": complete,
        "error": None if error is None else error_text(error),
        "stages": [vars(stage) | {"fields": list(map(facts, stage.fields))} for stage in stages],
    }
