"""Taking figures in turns, and writing them down with their spread."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
Figures = Iterator[tuple[str, str]]
US = "us"
MISSED = "MISSED"


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def interleave(sides: Mapping[str, Callable[[], T]], rounds: int) -> dict[str, list[T]]:
    """Each round measures every side once, and starts with a different one, so that drift favours none."""
    names, samples = list(sides), {name: list[T]() for name in sides}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(sides[name]())
    return samples


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _middle(values: Sequence[float]) -> str:
    low, *_, high = statistics.quantiles(values, n=10, method="inclusive")
    return f"({number(low)} to {number(high)})"


def spread(values: Sequence[float], *, rate: bool = False) -> str:
    """The median, and the range of the middle 80%. Values are seconds, or with `rate` counts a second."""
    values, unit = (values, "/s") if rate else ([value * 1000 for value in values], " ms")
    return f"{number(statistics.median(values))}{unit} {_middle(values)}"


def verdict(target: str, met: bool) -> str:
    return f"target {target}: {'met' if met else MISSED}"


def compare(
    samples: Mapping[str, Sequence[float]], peer: str, target: float | None = None, *, rate: bool = False
) -> str:
    """How many times better we are: the ratio of the medians, with the spread of each round's own ratio."""
    if peer not in samples:
        return spread(samples[US], rate=rate)
    above, below = (samples[US], samples[peer]) if rate else (samples[peer], samples[US])
    ratio = statistics.median(above) / statistics.median(below)
    rounds = [a / b for a, b in zip(above, below, strict=False)]
    text = f"{spread(samples[US], rate=rate)}; {peer} {spread(samples[peer], rate=rate)}; {number(ratio)}x {_middle(rounds)}"
    return f"{text}; {verdict(f'{target:g}x', ratio >= target)}" if target else text
