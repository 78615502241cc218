"""Where the wrong elements of an output lie, and what they have in common. That often names the cause."""

from collections.abc import Iterator

from torch import Tensor

# Fewer elements than this have anything in common by chance.
_FEWEST = 2


def pattern_of(got: Tensor, expected: Tensor, width: Tensor, is_wrong: Tensor) -> str:
    """As in "rows 64 to 69, all 0" or "2x everywhere". It is empty if there is nothing to say."""
    if int(is_wrong.sum()) < _FEWEST:
        return ""
    places = list(_places(is_wrong))
    error = _error(got[is_wrong].double(), expected[is_wrong].double(), width[is_wrong])
    if error and is_wrong[(expected != 0) & width.isfinite()].all():
        return f"{error} everywhere"
    return ", ".join([*places, *([f"all {error}"] if error else [])])


def _places(is_wrong: Tensor) -> Iterator[str]:
    """Along each axis, the indices that have a wrong element, if they are evenly spaced and not all."""
    for axis, length in enumerate(is_wrong.shape):
        at = is_wrong.movedim(axis, 0).reshape(length, -1).any(1).nonzero()[:, 0]
        first, last, steps = int(at[0]), int(at[-1]), at.diff().unique().tolist()
        is_a_band = steps in ([], [1]) or (len(at) > 8 and 2 * (last - first) < length)
        noun = {1: "element"} if is_wrong.ndim == 1 else {1: "column", 2: "row"}
        name = noun.get(is_wrong.ndim - axis)
        if len(at) < length and (is_a_band or (len(steps) == 1 and len(at) > 3)):
            span = f"{first}" if first == last else f"{first} to {last}" + f" in steps of {steps[0]}" * (not is_a_band)
            yield f"{name}{'s' * (first < last)} {span}" if name else f"{span} along axis {axis}"


def _error(got: Tensor, expected: Tensor, width: Tensor) -> str:
    if got.isnan().all():
        return "NaN"
    if (got == got[0]).all() and (got[0] == 0 or got[0].isinf() or (expected != expected[0]).any()):
        return f"{float(got[0]):.6g}"
    ratio, offset = float((got / expected).nanmedian()), float((got - expected).nanmedian())
    if (expected.max() - expected.min()) <= 8 * width.max():  # equal values share both a ratio and an offset
        return ""
    if ((got - ratio * expected).abs() <= width * (1 + abs(ratio))).all() and abs(ratio - 1) > 1e-3:
        return f"{ratio:.4g}x"
    return f"off by {offset:.4g}" if ((got - offset - expected).abs() <= width / 2 + 1e-3 * abs(offset)).all() else ""
