"""YAML that people write: read within limits, validated, and every fault reported with its file and line."""

import difflib
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from appliance.errors import BadInput

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 256 << 10, 50_000, 32

Key = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )


@dataclass(frozen=True)
class Document:
    data: dict[str, Any]
    places: Mapping[Key, str]
    """Where each key was written, as `file:line`."""

    def place(self, key: Key) -> str:
        while key not in self.places:
            key = key[:-1]
        return self.places[key]

    def fault(self, key: Key, message: str) -> BadInput:
        return BadInput(f"{self.place(key)}: {dotted(key)}: {message}")

    def over(self, base: "Document") -> "Document":
        """Mappings merge key by key. Anything else, lists included, is replaced."""
        return Document(_merge(base.data, self.data), {**base.places, **self.places})

    def section(self, name: str) -> "Document":
        places = {key[1:]: place for key, place in self.places.items() if key[:1] == (name,)}
        return Document(self.data.get(name) or {}, {(): self.places[()], **places})

    def without(self, *names: str) -> "Document":
        return Document({name: value for name, value in self.data.items() if name not in names}, self.places)

    def validate(self, model: type[M]) -> M:
        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            faults = [str(self.fault(error["loc"], _explain(model, error))) for error in invalid.errors()]
            raise BadInput("\n".join(faults[:20])) from None


def dotted(key: Key) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in key).lstrip(".") or "top level"


def read(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            source = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    data, places = parse(source, str(path))
    if not isinstance(data, dict | None):
        raise BadInput(f"{path}:1: expected `key: value` lines, found {'a list' if isinstance(data, list) else 'text'}")
    if data is None:  # an empty policy would otherwise pass for the default one
        raise BadInput(f"{path}: the file is empty")
    return Document(data, places)


def parse(source: bytes, name: str) -> tuple[Any, dict[Key, str]]:
    if len(source) > MAX_BYTES:
        raise BadInput(f"{name}: larger than the limit of {MAX_BYTES >> 10} KiB")
    places: dict[Key, str] = {(): name}
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(source)
        if root is None:
            return None, places
        for count, (key, line) in enumerate(_walk(root, (), name)):
            if count > MAX_VALUES or len(key) > MAX_DEPTH:
                raise BadInput(f"{name}:{line}: expands past {MAX_VALUES} values or {MAX_DEPTH} levels")
            places[key] = f"{name}:{line}"
        return yaml.constructor.construct_document(root), places
    except MarkedYAMLError as error:
        at = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        hint += "; it has no-break spaces, so type them again" * ("\u00a0".encode() in source)
        raise BadInput(f"{name}{at}: not valid YAML: {error.problem or error.context}{hint}") from None
    except (YAMLError, ValueError) as error:
        raise BadInput(f"{name}: not valid UTF-8 YAML: {str(error).splitlines()[0]}") from None


def _walk(node: Node, key: Key, name: str) -> Iterator[tuple[Key, int]]:
    children: list[tuple[str | int, Node, Node]] = []
    if isinstance(node, MappingNode):
        children = [(str(label.value), label, value) for label, value in node.value]
    elif isinstance(node, SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    lines: dict[str | int, int] = {}
    for part, label, value in children:
        line = label.start_mark.line + 1
        if part in lines:
            raise BadInput(f"{name}:{line}: {dotted((*key, part))} is repeated; merge it with line {lines[part]}")
        lines[part] = line
        yield (*key, part), line
        yield from _walk(value, (*key, part), name)


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {name: _merge(base.get(name), value) for name, value in over.items()}
    return over


def suggest(word: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"expected one of {', '.join(known)}"


def _explain(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "extra_forbidden":
            *parents, unknown = error["loc"]
            for part in parents:
                if field := _fields(model).get(part):
                    model = next(_models_in(field.annotation), model)
            return f"unknown key; {suggest(str(unknown), list(_fields(model)))}"
        case "missing":
            return "this key is required"
        case "value_error":
            return str(error["ctx"]["error"])
        case "model_type" | "dict_type":
            return f"expected `key: value` lines below it, found {_brief(error['input'])}"
        case "tuple_type" | "list_type":
            return f"expected a list such as [a, b], found {_brief(error['input'])}"
    return f"{error['msg'][0].lower()}{error['msg'][1:]}, found {_brief(error['input'])}"


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """By the name that a file gives each."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _brief(value: object) -> str:
    return "nothing" if value is None else repr(value)[:60]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
