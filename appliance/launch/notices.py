"""Tells whoever asked for some work why its sandboxes are waiting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_listeners: ContextVar[list[Callable[[str], None]]] = ContextVar("listeners")


@contextmanager
def sent_to(listener: Callable[[str], None]) -> Iterator[None]:
    """Send `listener` the notices of launches made during the block, also in the tasks that it starts."""
    listeners = [listener]
    token = _listeners.set(listeners)
    try:
        yield
    finally:
        listeners.clear()
        _listeners.reset(token)


def send(text: str) -> None:
    for listener in _listeners.get([]):
        listener(text)
