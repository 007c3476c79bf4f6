"""What is usually a mistake in observed data, and which stage made it."""

from collections.abc import Callable, Iterator, Sequence

import torch

from typedpipes.core.inspect.observing.fields import (
    EACH,
    ENOUGH,
    FieldObservation,
    StageObservation,
    number_text,
)

_KEPT_SHARE = 0.05

type Sign = Callable[[FieldObservation], object]


def flag_mistakes(stages: Sequence[StageObservation], *, complete: bool, batched: bool) -> None:
    """Add warnings to the stages.

    A float64 or a channels-last image is normal on the way, so most signs count only if they reach
    the last stage. The warning goes to the stage at which they began.
    """
    for stage in stages:
        for each in filter(_has_nonfinite, stage.fields):
            if each.numbers and not _origin_above(stages, stage, each, _has_nonfinite):
                stage.warnings.append(
                    f"{each.title} first holds NaN or infinity here, in "
                    f"{each.numbers.nonfinite:,} of its values."
                )
    for each in stages[-1].fields:
        for sign, text in _signs(each, stages[-1].elements_out, complete, batched):
            stage, found = stages[-1], each
            while above := _origin_above(stages, stage, found, sign):
                stage, found = above
            if (warning := f"{found.title} {text}") not in stage.warnings:
                stage.warnings.append(warning)


def flag_dropping(stage: StageObservation) -> None:
    """Warn if a stage that could filter has kept next to nothing."""
    read, kept = stage.elements_in or 0, stage.elements_out
    reshapes = any("new" in each.changed for each in stage.fields)
    if read >= ENOUGH and kept < read * _KEPT_SHARE and not reshapes:
        stage.warnings.append(f"It drops nearly everything: {kept:,} of {read:,} elements pass.")


def _signs(
    field: FieldObservation, count: int, complete: bool, batched: bool
) -> Iterator[tuple[Sign, str]]:
    """Each sign that a field of the last stage shows, with the words for it."""
    numbers = field.numbers
    if _is_float64(field):
        yield _is_float64, "is float64 from here on. Most models take float32."
    if _is_channels_last(field):
        yield _is_channels_last, "has its channels last. torch's layers take (C, H, W)."
    if _is_unscaled(field):
        yield _is_unscaled, "is a float image on the scale of 0 to 255. Was it meant to be divided?"
    if _is_scaled_twice(field):
        yield _is_scaled_twice, "is an image that never exceeds 1/255. Was it divided twice?"
    if field.is_constant and max(count, numbers.size if numbers and batched else 0) >= ENOUGH:
        value = f"is always {number_text(field.range[0])}" if field.range else "never changes"
        if not field.name.endswith(("token_type_ids", "attention_mask", "__url__")):
            yield (lambda each: each.is_constant), f"{value} in this sample."
    elif numbers and not numbers.has_floats:
        if (classes := numbers.classes(complete)) and classes[0] == 1:
            yield (
                lambda each: each.range and each.range[0] == 1,
                f"runs from 1 to {classes[-1]}. If these are classes, torch counts them from 0.",
            )
        is_row_of_labels = numbers.labels and numbers.low <= 1 and EACH not in field.name
        if batched and is_row_of_labels and numbers.uniform_rows > numbers.values / 2:
            yield (
                lambda each: each.numbers and each.numbers.uniform_rows,
                f"holds a single class in {numbers.uniform_rows:,} of {numbers.values:,} batches. "
                "Shuffle before batching.",
            )


def _origin_above(
    stages: Sequence[StageObservation], stage: StageObservation, field: FieldObservation, sign: Sign
) -> tuple[StageObservation, FieldObservation] | None:
    """The input field that `field` has the sign from: its namesake, or any if it has none."""
    inputs = [(stages[n - 1], each) for n in stage.sources for each in stages[n - 1].fields]
    namesakes = [pair for pair in inputs if pair[1].key == field.key]
    return next((pair for pair in namesakes or inputs if sign(pair[1])), None)


def _has_nonfinite(field: FieldObservation) -> bool:
    return bool(field.numbers and field.numbers.nonfinite)


def _is_float64(field: FieldObservation) -> bool:
    return bool(field.arrays and "float64" in field.arrays.dtypes)


def _is_channels_last(field: FieldObservation) -> bool:
    arrays = field.arrays
    return bool(arrays and issubclass(arrays.cls, torch.Tensor) and arrays.channels == "last")


def _float_image_range(field: FieldObservation) -> tuple[float, float]:
    arrays = field.arrays
    if not (arrays and arrays.channels and arrays.range.has_floats and field.range):
        return 0, 0
    return (0, 0) if arrays.range.has_long_tail else field.range  # As a spectrogram has.


def _is_unscaled(field: FieldObservation) -> bool:
    low, high = _float_image_range(field)
    # Normalizing such an image with the usual mean and deviation leaves it lopsided, up to 1,140.
    return 128 <= high <= 1200 and low > -high / 10


def _is_scaled_twice(field: FieldObservation) -> bool:
    low, high = _float_image_range(field)
    return 0 <= low < high <= 0.004
