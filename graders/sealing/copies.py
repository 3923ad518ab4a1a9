"""The mutable values that the candidate keeps after the message that brought them.

A value that is sent again updates the kept copy in place. One that has changed is sent again unasked if it is an
output or was read from a lent object. Any other could hold what the grader added later, so there is no score.
"""

from __future__ import annotations

import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Container, Iterable
from itertools import count
from time import perf_counter
from typing import Any

from graders.sealing import notes
from graders.sealing.codec import Encoder

# The values of the last few messages are checked before every message. All are, while that is quick or takes little
# of the grader's time.
RECENT_MESSAGES = 8
QUICK_SECONDS = 50e-6
FREE_SECONDS = 0.25
SHARE_OF_TIME = 0.05

# What it means if the candidate changes its copy.
ARGUMENT = "argument"
OUTPUT = "output"
RETURNED = "returned"
ITS_OWN = "its own"


class Entry:
    __slots__ = ("has_changed", "key", "owner", "references", "role", "value")

    def __init__(self, key: int, value: Any, role: str) -> None:
        self.key = key
        self.value = value
        self.role = role
        self.owner: Any = None
        """The output, lent object or result that it lies in, if that may be sent again."""
        self.has_changed: Callable[[], bool] = bool
        self.references = 0
        """How many references to the value are this entry's."""

    def watch(self, watch: Callable[[Any], Callable[[], bool]]) -> None:
        self.has_changed = bool
        before = sys.getrefcount(self.value)
        self.has_changed = watch(self.value)
        self.references = 1 + sys.getrefcount(self.value) - before

    def is_held(self) -> bool:
        return sys.getrefcount(self.value) > self.references + 1


class Table:
    def __init__(self, watch: Callable[[Any], Callable[[], bool]]) -> None:
        self._watch = watch
        self._entries: dict[int, Entry] = {}
        self._recent: deque[list[int]] = deque([[]], maxlen=RECENT_MESSAGES)

    def _find(self, keys: Iterable[int]) -> list[Entry]:
        return list(filter(None, map(self._entries.get, keys)))

    def _due(self, *, is_thorough: bool) -> list[Entry]:
        if is_thorough:
            return list(self._entries.values())
        return self._find(dict.fromkeys(key for keys in list(self._recent) for key in keys))

    def _note_recent(self, keys: list[int]) -> None:
        """Count these keys as part of the last message."""
        self._recent[-1].extend(keys)


class Originals(Table):
    """The grader's values of which the candidate holds a copy."""

    def __init__(self, watch: Callable[[Any], Callable[[], bool]], outputs: Container[int]) -> None:
        super().__init__(watch)
        self._outputs = outputs
        self._by_id: dict[int, Entry] = {}
        self._unwatched: list[int] = []
        self._keys = count(os.getpid() << 32)  # the processes of a pool send to the same process of the candidate's
        self._started = perf_counter()
        self._spent = 0.0
        self._last_cost = 0.0

    def send(self, encoder: Encoder, first: int = 0) -> tuple[dict[str, Any], set[int]]:
        """Return a message's part on the encoder's objects from `first` on, and the keys of stale copies."""
        changed, is_thorough = self._changed(encoder)
        again = []
        for entry in changed:
            if entry.owner is not None and not encoder.has(entry.value):
                encoder.in_attribute = id(entry.owner) not in self._outputs
                start = len(encoder.objects)
                again.append(encoder.encode(entry.owner))
                encoder.own(entry.owner, start)
        outputs = self._within_outputs(encoder)
        keys = [self._enter(value, encoder, outputs) for value in encoder.objects[first:]]
        self._unwatched += keys
        self._recent.append(list(keys))
        message = {
            "keys": keys,
            "again": again,
            "may change": [entry.key for entry in self._find(keys) if entry.role == OUTPUT],
            "updated": [entry.key for entry in changed if entry.role == OUTPUT and encoder.has(entry.value)],
            "thorough": is_thorough,
        }
        stale = {entry.key for entry in changed if not encoder.has(entry.value)}
        return {name: part for name, part in message.items() if part}, stale

    def _changed(self, encoder: Encoder) -> tuple[list[Entry], bool]:
        start = perf_counter()
        allowance = FREE_SECONDS + SHARE_OF_TIME * (start - self._started)
        is_thorough = self._last_cost < QUICK_SECONDS or self._spent < allowance
        due = (
            each for each in self._due(is_thorough=is_thorough) if each.role == OUTPUT or not encoder.has(each.value)
        )
        changed = [entry for entry in due if entry.has_changed()]
        if is_thorough:
            self._last_cost = perf_counter() - start
            self._spent += self._last_cost
        return changed, is_thorough

    def _within_outputs(self, encoder: Encoder) -> dict[int, Any]:
        """Return the output that each object is or lies in, by the object's id."""
        if not self._outputs:
            return {}
        inside = Encoder(encoder.side)
        for output in [each for each in encoder.objects if id(each) in self._outputs]:
            start = len(inside.objects)
            inside.encode(output)
            inside.own(output, start)
        encoder.owners.update(inside.owners)
        return inside.owners

    def _enter(self, value: Any, encoder: Encoder, outputs: Container[int]) -> int:
        if not (entry := self._by_id.get(id(value))):
            entry = self._by_id[id(value)] = Entry(next(self._keys), value, ARGUMENT)
            self._entries[entry.key] = entry
        entry.owner = encoder.owners.get(id(value), entry.owner)
        if id(value) in outputs or notes.settings()["carry_changes"]:
            entry.role = OUTPUT
        return entry.key

    def hear(self, message: dict[str, Any]) -> None:
        """Forget what the candidate has dropped, and watch the rest of what it was sent."""
        for key in message.get("dropped", ()):
            if entry := self._entries.pop(key, None):
                self._by_id.pop(id(entry.value), None)
        keys, self._unwatched = self._unwatched, []
        for entry in self._find(keys):
            entry.has_changed = self._watch(entry.value)

    def any_kept(self, keys: Iterable[int]) -> bool:
        return bool(self._find(keys))

    def outputs(self, keys: Iterable[int]) -> list[Any]:
        """Return the values with these keys. Raises: ValueError, unless all of these are outputs."""
        entries = [self._entries[key] for key in keys]
        if any(entry.role != OUTPUT for entry in entries):
            raise ValueError("it changes what is not an output")
        return [entry.value for entry in entries]

    def allow_changes(self, values: Iterable[Any]) -> None:
        keys = [self._by_id[id(value)].key for value in values]
        self.outputs(keys)
        self._unwatched += keys
        self._note_recent(keys)


class Copies(Table):
    """The candidate's copies of the grader's values."""

    def __init__(self, watch: Callable[[Any], Callable[[], bool]]) -> None:
        super().__init__(watch)
        self._replaced: list[Entry] = []
        """Copies that it had changed when their values came again."""
        self._dropped: list[int] = []
        self.in_use: dict[int, list[int]] = {}
        """The keys of the arguments of each call in progress."""
        self._is_thorough = False
        self.is_altered = False
        self.trouble: str | None = None

    def reusable(self, message: dict[str, Any], first: int = 0) -> dict[int, Any]:
        """Return the copies that a message is to update, by their numbers in it."""
        found = {}
        for number, key in enumerate(message.get("keys", ()), first):
            if not (entry := self._entries.get(key)):
                continue
            if not entry.has_changed():
                found[number] = entry.value
                continue
            self._replaced.append(self._entries.pop(key, entry))
            if key in message.get("updated", ()):
                self.trouble = "it and the grader both changed one value during a call; let only one of them do so"
        return found

    def receive(self, message: dict[str, Any], values: list[Any], role: str = ARGUMENT, how_many: int = 0) -> None:
        """Start to watch the values of a message. The first `how_many` of them have this role."""
        keys, outputs = message.get("keys", []), set(message.get("may change", ()))
        for number, (key, value) in enumerate(zip(keys, values)):
            entry = self._entries.get(key)
            if not entry or entry.value is not value:
                entry = self._entries[key] = Entry(key, value, role if number < how_many else ARGUMENT)
            if key in outputs:
                entry.role = OUTPUT
            elif number < how_many and role == RETURNED:
                entry.role = RETURNED
            entry.watch(self._watch)
        self._recent.append(list(keys))
        self._is_thorough = "thorough" in message

    def changed_outputs(self, keys: Collection[int]) -> list[Any]:
        """Return the outputs that a call with these arguments changed, and take note of any other change."""
        busy = {key for others in list(self.in_use.values()) for key in others}
        kept = (entry for entry in self._due(is_thorough=self._is_thorough) if entry.key not in busy)
        due = dict.fromkeys([*self._find(keys), *kept])
        replaced, self._replaced = self._replaced, []
        changed = [entry for entry in (*replaced, *due) if entry.has_changed()]
        outputs = [entry for entry in changed if entry.role == OUTPUT]
        for entry in changed:
            if entry.role != OUTPUT:
                self._drop(entry, is_changed=True)
                continue
            entry.watch(self._watch)
            self._entries[entry.key] = entry
        self._note_recent([entry.key for entry in outputs])
        return [entry.value for entry in outputs]

    def all_match(self, keys: Iterable[int], values: list[Any]) -> bool:
        """Return whether these are still the copies of the grader's values."""
        return all((entry := self._entries.get(key)) and entry.value is value for key, value in zip(keys, values))

    def outputs(self) -> dict[int, Any]:
        return {entry.key: entry.value for entry in self._due(is_thorough=True) if entry.role == OUTPUT}

    def release(self, keys: Collection[int] = (), *, is_thorough: bool = False) -> list[int]:
        """Let go of the copies that nothing else holds, and return all keys that the grader may now forget.

        `keys` are those of a call that has just ended, and so have been checked for changes.
        """
        for entry in self._find(keys):  # a container comes before what it holds
            if not entry.is_held():
                self._drop(entry, is_changed=False)
        for entry in self._due(is_thorough=is_thorough or self._is_thorough):
            if not entry.is_held() and not ((is_changed := entry.has_changed()) and entry.role == OUTPUT):
                self._drop(entry, is_changed=is_changed)
        dropped, self._dropped = self._dropped, []
        return [key for key in dropped if key not in self._entries]

    def _drop(self, entry: Entry, *, is_changed: bool) -> None:
        if is_changed and entry.role == ARGUMENT:
            self.is_altered = True
        if is_changed and entry.role == RETURNED:
            self.trouble = "it changed its copy of a value that the grader returned and still holds; copy it first"
        if self._entries.get(entry.key) is entry:
            del self._entries[entry.key]
            self._dropped.append(entry.key)
        entry.value = None
        entry.has_changed = bool
