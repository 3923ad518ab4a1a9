"""YAML as plain data: mappings with text keys, lists, text, numbers, booleans and null, as YAML 1.2 spells them.

It is built from the parser's events, so nesting and aliases are counted before anything is expanded.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from appliance.errors import BadInput

MAX_VALUES = 50_000
MAX_DEPTH = 32
MAX_CHARACTERS = 4 << 20
"""The most characters in all values and their keys, with aliases expanded."""

Key = tuple[str | int, ...]
TAG = "tag:yaml.org,2002:"
MERGE = "<<"
ESCAPED_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


def _integer(text: str) -> int:
    return int(text.replace("_", ""), 0 if re.search("[box]", text) else 10)


def _float(text: str) -> float:
    return float(re.sub(r"_|\.(?=[iInN])", "", text))


SCALARS: dict[str, tuple[re.Pattern[str], Callable[[str], Any]]] = {
    "null": (re.compile(r"(~|null|Null|NULL|)\Z"), lambda _: None),
    "bool": (re.compile(r"(true|True|TRUE|false|False|FALSE)\Z"), lambda text: text.lower() == "true"),
    "int": (re.compile(r"[-+]?([0-9][0-9_]*|0b[01][01_]*|0o[0-7][0-7_]*|0x[0-9a-fA-F][0-9a-fA-F_]*)\Z"), _integer),
    "float": (
        re.compile(
            r"([-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9][0-9_]*)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))\Z"
        ),
        _float,
    ),
}


@dataclass(frozen=True)
class Node:
    line: int
    value: Any
    """A scalar, a list of nodes, or a mapping of names to their lines and nodes."""


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".") or "top level"


def load(source: bytes, name: str) -> tuple[Any, dict[Key, int]]:
    """Return the data, and the line of each key. Raises: BadInput."""
    # JSON writes an emoji as two escapes, which libyaml refuses.
    loader = yaml.BaseLoader if ESCAPED_SURROGATE.search(source) else yaml.CBaseLoader
    try:
        reader = _Reader(yaml.parse(source, loader), name)
        return reader.document(), reader.lines
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"{error.problem} {error.context}" if error.context else error.problem
        raise BadInput(f"{name}:{line}: not valid YAML: {problem}{_hint(source, line)}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise BadInput(f"{name}: not valid UTF-8 YAML: {str(error).splitlines()[0]}") from None


def dump(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, default_flow_style=None, sort_keys=False, width=120)


class _Dumper(yaml.SafeDumper):
    """A dumper that also quotes text such as `1e3`, which is a number only since YAML 1.2."""


for _kind in ("int", "float"):
    _Dumper.add_implicit_resolver(TAG + _kind, SCALARS[_kind][0], list("-+.0123456789"))


def _hint(source: bytes, line: int) -> str:
    if any(re.match(rb" *\t", text) for text in source.splitlines()[line - 1 : line]):
        return "; indent with spaces, not tabs"
    return "; it has no-break spaces, so type them again" if "\u00a0".encode() in source else ""


class _Reader:
    def __init__(self, events: Iterator[Any], name: str) -> None:
        self._events = events
        self._name = name
        self._anchors: dict[str, Node] = {}
        self._values = 0
        self._characters = 0
        self.lines: dict[Key, int] = {}

    def document(self) -> Any:
        root = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), ())
                if root:
                    raise self._fault(node.line, "a second document begins here; remove the `---` above it")
                root = node
        return self._expand(root, ()) if root else None

    def _fault(self, line: int, message: str) -> BadInput:
        return BadInput(f"{self._name}:{line}: {message}")

    def _until(self, end: type[yaml.Event]) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _node(self, event: Any, key: Key) -> Node:
        line = event.start_mark.line + 1
        self._count(line, key)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._fault(line, f"*{str(event.anchor)[:60]} names no anchor above it; if it is text, quote it")
            return self._anchors[str(event.anchor)]
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, line)
        elif isinstance(event, yaml.SequenceStartEvent) and event.tag in (None, TAG + "seq"):
            items = enumerate(self._until(yaml.SequenceEndEvent))
            value = [self._node(item, (*key, index)) for index, item in items]
        elif isinstance(event, yaml.MappingStartEvent) and event.tag in (None, TAG + "map"):
            value = self._mapping(key)
        else:
            raise self._wrong_tag(event.tag, line)
        node = Node(line, value)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _wrong_tag(self, tag: str, line: int) -> BadInput:
        return self._fault(
            line, f"not valid YAML: the tag {tag.replace(TAG, '!!')[:60]!r} is unknown or does not fit; leave it out"
        )

    def _text(self, event: Any, line: int) -> str:
        try:
            return str(event.value.encode("utf-16", "surrogatepass").decode("utf-16"))
        except UnicodeError:
            raise self._fault(line, "it holds half of a surrogate pair, which is not a character") from None

    def _scalar(self, event: Any, line: int) -> Any:
        text = self._text(event, line)
        if event.tag in ("!", TAG + "str") or (event.style and not event.tag):
            return text
        for kind, (spelling, convert) in SCALARS.items():
            if event.tag in (None, TAG + kind) and spelling.match(text):
                if len(text) > 1000:
                    raise self._fault(line, "a number has at most 1000 digits; if it is text, quote it")
                return convert(text)
        if event.tag:
            raise self._wrong_tag(event.tag, line)
        return text

    def _mapping(self, key: Key) -> dict[str, tuple[int, Node]]:
        own: dict[str, tuple[int, Node]] = {}
        merged = None
        for label in self._until(yaml.MappingEndEvent):
            line = label.start_mark.line + 1
            if not isinstance(label, yaml.ScalarEvent):
                raise self._fault(line, "a key must be text, not a list, a mapping or an alias")
            name = self._text(label, line)
            if name == MERGE and not label.style:
                if merged:
                    raise self._fault(line, f"{MERGE} is repeated; give it one list of mappings")
                merged = self._node(next(self._events), (*key, name))
                continue
            if name in own:
                raise self._fault(line, f"{dotted((*key, name))[:200]} is repeated; merge it with line {own[name][0]}")
            own[name] = line, self._node(next(self._events), (*key, name))
        if not merged:
            return own
        line = merged.line
        for base in merged.value if isinstance(merged.value, list) else [merged]:
            if not isinstance(base.value, dict):
                raise self._fault(line, f"{MERGE} takes a mapping, or a list of mappings")
            for name, entry in base.value.items():
                self._count(line, key)
                own.setdefault(name, entry)
        return own

    def _expand(self, node: Node, key: Key) -> Any:
        """Turn a node into plain data. Each use of an alias gets a copy of its own."""
        if isinstance(node.value, list):
            return [self._place(item.line, item, (*key, index)) for index, item in enumerate(node.value)]
        if isinstance(node.value, dict):
            return {name: self._place(line, item, (*key, name)) for name, (line, item) in node.value.items()}
        return node.value

    def _place(self, line: int, node: Node, key: Key) -> Any:
        self.lines[key] = line
        self._characters += sum(len(part) for part in (*key, node.value) if isinstance(part, str))
        self._check(line, key, len(self.lines))
        return self._expand(node, key)

    def _count(self, line: int, key: Key) -> None:
        self._values += 1
        self._check(line, key, self._values)

    def _check(self, line: int, key: Key, values: int) -> None:
        if values > MAX_VALUES or len(key) > MAX_DEPTH or self._characters > MAX_CHARACTERS:
            limits = f"{MAX_VALUES} values, {MAX_DEPTH} levels or {MAX_CHARACTERS >> 20} MiB"
            raise self._fault(line, f"expands past {limits}")
