"""YAML that people write: read within limits, validated, and every fault reported with its file and line."""

import difflib
import stat
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from appliance import yamltext
from appliance.errors import BadInput
from appliance.yamltext import Key as Key
from appliance.yamltext import dotted

MAX_BYTES = 256 << 10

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
        return BadInput(f"{self.place(key)}: {dotted(key)[:300]}: {message[:2000]}")

    def over(self, base: "Document") -> "Document":
        """Return this document laid over `base`.

        Mappings merge key by key. Anything else, lists included, is replaced.
        """
        return Document(_merge(base.data, self.data), {**base.places, **self.places})

    def section(self, name: str) -> "Document":
        places = {key[1:]: place for key, place in self.places.items() if key[:1] == (name,)}
        return Document(self.data.get(name) or {}, {(): self.places[()], **places})

    def without(self, *names: str) -> "Document":
        return Document({name: value for name, value in self.data.items() if name not in names}, self.places)

    def validate(self, model: type[M]) -> M:
        try:
            result = model.model_validate(self.data)
        except ValidationError as invalid:
            faults = [self.fault(error["loc"], _explain(model, error)) for error in invalid.errors()[:20]]
            raise BadInput("\n".join(map(str, faults))) from None
        for key in _booleans_as_numbers(self.data, result, ()):
            raise self.fault(key, "expected a number, found true or false")
        return result


def read(path: Path) -> Document:
    try:
        source = read_bytes(path, MAX_BYTES)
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
    data, lines = yamltext.load(source, name)
    return data, {(): name} | {key: f"{name}:{line}" for key, line in lines.items()}


def read_bytes(path: Path, limit: int) -> bytes:
    """Raises: OSError. BadInput, past the limit, or for a named pipe or a device, which might never end."""
    is_from_the_shell = path.is_relative_to("/dev")  # /dev/stdin, or `<(...)`
    if not is_from_the_shell and not stat.S_ISREG(path.stat().st_mode):
        raise BadInput(f"{path}: not a regular file")
    with path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise BadInput(f"{path}: larger than the limit of {limit >> 10} KiB")
    return content


def check_json(data: Any, name: str) -> None:
    """Hold parsed JSON to the limits of YAML."""
    level = [data]
    count = 0
    for _ in range(yamltext.MAX_DEPTH + 1):
        count += len(level)
        if count > yamltext.MAX_VALUES:
            break
        level = [
            child
            for item in level
            if isinstance(item, dict | list)
            for child in (item.values() if isinstance(item, dict) else item)
        ]
        if not level:
            return
    raise BadInput(f"{name}: it passes {yamltext.MAX_VALUES} values or {yamltext.MAX_DEPTH} levels")


def _booleans_as_numbers(written: Any, read: Any, key: Key) -> Iterator[Key]:
    """Yield the keys where a boolean was written for a number. Pydantic takes `true` for 1."""
    if isinstance(read, BaseModel):
        read = {field.alias or name: getattr(read, name) for name, field in type(read).model_fields.items()}
    if isinstance(written, bool) and type(read) in (int, float):
        yield key
    elif isinstance(written, dict) and isinstance(read, dict):
        for name in filter(read.__contains__, written):
            yield from _booleans_as_numbers(written[name], read[name], (*key, name))
    elif isinstance(written, list) and isinstance(read, list | tuple):
        for index, (item, value) in enumerate(zip(written, read, strict=False)):
            yield from _booleans_as_numbers(item, value, (*key, index))


def _merge(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {name: _merge(base.get(name), value) for name, value in over.items()}
    return over


def suggest(word: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(word[:100].lower(), known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"expected one of {', '.join(known)}"


def keys_below(annotation: Any, parents: Sequence[Any]) -> list[str]:
    """Return the keys that a model allows in the mapping that `parents` lead to."""
    model = next(_models_in(annotation))
    for part in parents:
        if field := _fields(model).get(part):
            model = next(_models_in(field.annotation), model)
    return list(_fields(model))


def _explain(model: type[BaseModel], error: Mapping[str, Any]) -> str:
    match error["type"]:
        case "extra_forbidden":
            *parents, unknown = error["loc"]
            return f"unknown key; {suggest(str(unknown), keys_below(model, parents))}"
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
    """Return the model's fields, by the name that a file gives each."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _brief(value: object) -> str:
    return "nothing" if value is None else repr(value)[:60]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
