import statistics
import time
from collections.abc import Callable, Iterator, Sequence

Figures = Iterator[tuple[str, str]]


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def spread(seconds: Sequence[float]) -> str:
    """The median, and the range of the middle 80%."""
    low, *_, high = statistics.quantiles(seconds, n=10, method="inclusive")
    return f"{statistics.median(seconds) * 1000:.3g} ms ({low * 1000:.3g} to {high * 1000:.3g})"
