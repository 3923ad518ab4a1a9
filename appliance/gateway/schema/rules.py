"""The terms in which a request's shape is written, and the walk that compares a body with it.

A rule says what one value may be. Whatever no rule covers becomes a need, under a name that a policy can grant.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from appliance.gateway import media

MAX_DEPTH = 100
NAME = re.compile(r"[\w.:/@+=\[\]-]{1,200}", re.ASCII)
CONTAINERS = (dict, list)
SETTINGS = -1
"""The position of whatever is not in the conversation."""

Need = tuple[Literal["model", "tool", "reference"], str]


class Malformed(ValueError):
    pass


@dataclass
class Findings:
    model: str
    needs: set[Need] = field(default_factory=set)
    choices: set[str] = field(default_factory=set)
    """What bears on the price, as `key=value` or a word."""
    other_models: list[str] = field(default_factory=list)
    """Models that may answer as well as `model`."""
    other_output: int = 0
    """Tokens of output that the request's own cap does not cover."""
    position: int = SETTINGS
    """The index in the conversation of the item that is being read."""
    extra_tokens: defaultdict[int, int] = field(default_factory=lambda: defaultdict(int))
    """How many more tokens than bytes each position may come to. Negative for most images."""
    tools: defaultdict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """Definitions, by name."""
    tools_shown: list[tuple[int, str]] = field(default_factory=list)
    """The position and name of each reference that the provider replaces with a tool's definition."""

    def need(self, feature: str) -> None:
        self.needs.add(("tool", name_of(feature)))


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def name_of(value: object) -> str:
    """Return `value` if it is a name that is safe to quote in refusals and policy lines. Raises: Malformed."""
    if not isinstance(value, str) or not NAME.fullmatch(value):
        raise Malformed(f"{ascii(value)[:60]} cannot be the name of a key, type, model or stored item")
    return value


def _check_depth(depth: int) -> None:
    if depth > MAX_DEPTH:
        raise Malformed(f"the request nests deeper than {MAX_DEPTH} levels")


class Rule:
    takes_scalars = False
    """Whether every string, number and boolean passes, with nothing to note."""

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        """Check the non-null `value` that was found under `key`. Raises: Malformed."""
        raise NotImplementedError


class Data(Rule):
    """The client's own JSON, such as a tool's schema or arguments. A provider reads it as text."""

    takes_scalars = True

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        level = [value] if type(value) in CONTAINERS else []
        while level:
            _check_depth(depth)
            level = [
                child
                for node in level
                for child in (node.values() if type(node) is dict else node)
                if type(child) in CONTAINERS
            ]
            depth += 1


class Object(Rule):
    """An object, or a list of them."""

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        if type(value) is list:
            for item in value:
                self.check_one(item, key, found, depth + 1)
        else:
            self.check_one(value, key, found, depth)

    def check_one(self, node: Any, key: str, found: Findings, depth: int) -> None:
        raise NotImplementedError


class Keys(Object):
    """`plain` lists the keys that hold a scalar or a list of scalars. Every other key has its rule."""

    def __init__(self, plain: str = "", /, **rules: Rule) -> None:
        self.rules: dict[str, Rule] = {}
        self._take_scalars: set[str] = set()
        self.add(**{name: PLAIN for name in plain.split() if name not in rules}, **rules)

    def add(self, **rules: Rule) -> None:
        """Add rules in place, which lets a shape contain itself."""
        self.rules |= rules
        self._take_scalars = {name for name, rule in self.rules.items() if rule.takes_scalars}

    def having(self, plain: str = "", /, **rules: Rule) -> "Keys":
        return Keys("", **(self.rules | Keys(plain, **rules).rules))

    def check_one(self, node: Any, key: str, found: Findings, depth: int) -> None:
        if type(node) is not dict:
            raise Malformed(f"`{key}` must hold objects")
        for name, value in node.items():
            if type(value) not in CONTAINERS and name in self._take_scalars:
                continue
            _check_depth(depth + 1)
            rule = self.rules.get(name)
            if rule is None and name.casefold() in self.rules:  # some servers match keys without regard to case
                raise Malformed(f"the key {name!a} must be in lower case")
            if value is None:
                continue
            if rule is None:
                found.need(f"key:{key}.{name}" if key else f"key:{name}")
            (rule or DATA).check(value, name, found, depth + 1)


class Types(Object):
    """Objects whose `type` says which rule holds. A key of `rules` may list several types."""

    def __init__(self, rules: Mapping[str, Rule], default: str | None = None) -> None:
        self.rules: dict[str, Rule] = {}
        self.default = default
        self.add(rules)

    def add(self, rules: Mapping[str, Rule]) -> None:
        self.rules |= {kind: rule for kinds, rule in rules.items() for kind in kinds.split()}

    def check_one(self, node: Any, key: str, found: Findings, depth: int) -> None:
        if type(node) is not dict:
            raise Malformed(f"`{key}` must hold objects")
        kind = self.default if node.get("type") is None else node["type"]
        if type(kind) is not str:
            raise Malformed(f"an object in `{key}` has no `type`")
        self.rule_for(kind, node, found).check(node, kind, found, depth)

    def rule_for(self, kind: str, node: dict[str, Any], found: Findings) -> Rule:
        if kind not in self.rules:
            found.need(f"type:{kind}")
        return self.rules.get(kind, DATA)


class Tools(Types):
    """Tool definitions. Those in `rules` run on the client. Any other is a feature, named by its type.

    `hosted` has the shapes of those that are known to run at the provider, by their type less its date.
    """

    def __init__(self, rules: Mapping[str, Rule], hosted: Mapping[str, Rule], default: str | None = None) -> None:
        super().__init__(rules, default)
        self.hosted = Types(hosted).rules

    @staticmethod
    def family(kind: str) -> str:
        return re.sub(r"_\d{4}_?\d\d_?\d\d$", "", kind)

    def rule_for(self, kind: str, node: dict[str, Any], found: Findings) -> Rule:
        found.tools[str(node.get("name"))].append(node)
        if kind in self.rules:
            return self.rules[kind]
        found.need(kind)
        found.extra_tokens[found.position] += BUILT_IN_TOOL_TOKENS
        return self.hosted.get(self.family(kind), DATA)


class Wrapper(Rule):
    """Adds something to another rule."""

    def __init__(self, inner: Rule) -> None:
        self.inner = inner


class PlainOr(Wrapper):
    """A scalar, a list of scalars, or what the inner rule allows."""

    takes_scalars = True

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        if type(value) is dict or (type(value) is list and any(type(item) in CONTAINERS for item in value)):
            self.inner.check(value, key, found, depth)


class Feature(Wrapper):
    """Asks for more than an answer, so the policy must name it."""

    def __init__(self, name: str, inner: Rule | None = None) -> None:
        super().__init__(inner or DATA)
        self.name = name

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        if value is not False and value != []:
            found.need(self.name)
            self.inner.check(value, key, found, depth)


class Noted(Wrapper):
    """Calls `note` with a value that the inner rule has passed."""

    def __init__(self, inner: Rule, note: Callable[[Any, Findings], None]) -> None:
        super().__init__(inner)
        self._note = note

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        self.inner.check(value, key, found, depth)
        self._note(value, found)


class Conversation(Wrapper):
    """A list of messages or items, or a text that stands for one message."""

    takes_scalars = True
    inner: Object

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        if type(value) is not list:
            raise Malformed(f"`{key}` must be a list")
        for position, item in enumerate(value):
            found.position = position
            self.inner.check_one(item, key, found, depth + 1)
        found.position = SETTINGS


class OneOf(Rule):
    """A word whose value matters. The one that was chosen is noted."""

    def __init__(self, values: str, **features: str) -> None:
        self.values = values.split()
        self.features = features

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        choice = f"{key}={name_of(value)}"
        found.choices.add(choice)
        if value not in self.values:
            found.need(self.features.get(value, f"value:{choice}"))


class Name(Rule):
    """The name of a model that the policy must allow, or of a stored answer that must be the caller's."""

    def __init__(self, kind: Literal["model", "reference"]) -> None:
        self._kind = kind

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        for name in value if type(value) is list else [value]:
            if name != "":
                found.needs.add((self._kind, name_of(name)))


class Media(Rule):
    """An image, a file or a sound: in a `data:` address, in bare base64 where `bare`, or else to be fetched."""

    def __init__(self, *, is_image: bool, bare: bool = False) -> None:
        self._is_image = is_image
        self._bare = bare

    def check(self, value: Any, key: str, found: Findings, depth: int) -> None:
        if type(value) is not str:
            raise Malformed(f"`{key}` must be a string")
        if value.startswith("data:"):
            encoded = value.partition(",")[2]
        elif self._bare and ":" not in value[:100]:
            encoded = value
        else:
            found.need("remote_url")
            found.extra_tokens[found.position] += media.largest_image(found.model)
            return
        tokens = media.image_tokens(encoded, found.model) if self._is_image else media.file_tokens(encoded)
        found.extra_tokens[found.position] += tokens - len(encoded)


def adds(tokens: int, inner: Rule) -> Rule:
    """Return a rule for something that makes the provider add `tokens` of its own to the prompt."""

    def note(_: Any, found: Findings) -> None:
        found.extra_tokens[found.position] += tokens

    return Noted(inner, note)


def chooses(choice: str, inner: Rule) -> Rule:
    return Noted(inner, lambda _, found: found.choices.add(choice))


def _note_other_models(names: Any, found: Findings) -> None:
    found.other_models += names if type(names) is list else [names]


def _note_shown_tool(name: Any, found: Findings) -> None:
    found.tools_shown.append((found.position, str(name)))


BUILT_IN_TOOL_TOKENS = 5000
"""An allowance for the instructions that come with a tool that the provider defines."""

DATA = Data()
PLAIN = PlainOr(Keys())
MODEL = Name("model")
OTHER_MODEL = Noted(MODEL, _note_other_models)
REFERENCE = Name("reference")
PREVIOUS_ANSWER = chooses("stored_answer", REFERENCE)
SHOWN_TOOL = Noted(PLAIN, _note_shown_tool)
STORED = Feature("stored_state")
REMOTE = Feature("remote_url", PLAIN)
IMAGE_URL = Media(is_image=True)
IMAGE_DATA = Media(is_image=True, bare=True)
FILE_URL = Media(is_image=False)
FILE_DATA = Media(is_image=False, bare=True)
CACHE_CONTROL = Keys("type scope", ttl=OneOf("5m 1h"))
