"""One SKILL.md: its frontmatter, and every fault in it."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, cast, get_args

import yaml

Role = Literal["operating", "meta", "shared"]
NAME = re.compile(r"(?=.{1,64}\Z)[a-z0-9]+(-[a-z0-9]+)*")
LONG_DESCRIPTION = 1024
MAX_DESCRIPTION = 1536
"""The format's limit, and ours: published skills run a little over, and harnesses load them."""
MAX_FRONTMATTER = 16 << 10
MAX_NESTING = 1000
MAX_LABEL = 80

FRONTMATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
# Claude Code takes these two as plain text, so people write `Use when: ...` and `[file] [line]` unquoted.
PROSE = re.compile(r"^(description(?=: +\w.*: )|argument-hint(?=: +\[)): +(.*)$", re.MULTILINE)

Diagnostic = tuple[int, str]
"""A line number, and what is wrong there."""


@dataclass
class Manifest:
    name: str = ""
    description: str = ""
    role: Role | None = None
    listed: bool = True
    """Whether a harness should show it to the model unasked."""
    area: str = ""
    family: str = ""
    body: str = ""
    body_line: int = 1
    lines: dict[str, int] = field(default_factory=dict)
    faults: list[Diagnostic] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)

    def fault(self, key: str, message: str) -> None:
        self.faults.append((self.lines.get(key, 1), message))


def parse(content: bytes, folder: str | None) -> Manifest:
    """Parse a SKILL.md. `folder` is the name of the folder that holds it, where that has one."""
    found = Manifest(name=folder or "")
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        found.faults.append((content.count(b"\n", 0, error.start) + 1, "this is not UTF-8; save it as that"))
        return found
    if not (head := FRONTMATTER.match(text, endpos=MAX_FRONTMATTER)):
        found.fault("", f"it must begin with frontmatter between two `---` lines, within {MAX_FRONTMATTER >> 10} KiB")
        return found
    found.body = text[head.end() :]
    found.body_line = text.count("\n", 0, head.end()) + 1
    if (values := _values("\n" * text.count("\n", 0, head.start(1)) + head[1], found)) is not None:
        _fill(found, values, folder)
    return found


def _compose(source: str) -> yaml.Node | None:
    with suppress(yaml.YAMLError):
        return yaml.compose(source, yaml.CBaseLoader)
    quoted = PROSE.sub(lambda line: "{}: '{}'".format(line[1], line[2].replace("'", "''")), source)
    return yaml.compose(quoted, yaml.CBaseLoader)


def _values(source: str, found: Manifest) -> dict[str, str | None] | None:
    """Return the frontmatter's values by key, with those under `metadata` as `metadata.KEY`.

    Whatever is not text is None.
    """
    if sum(map(source.count, ("[", "{", "- ", "? "))) > MAX_NESTING:  # libyaml recurses without a limit
        found.fault("", f"the frontmatter has more than {MAX_NESTING} lists, items and mappings")
        return None
    try:
        root = _compose(source)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None)
        line = min(mark.line + 1, source.count("\n")) if mark else 1
        hint = "; it has no-break spaces, so type them again" if "\u00a0" in source else ""
        found.faults.append((line, f"the frontmatter is not valid YAML: {problem or 'a control character'}{hint}"))
        return None
    if not isinstance(root, yaml.MappingNode):
        found.fault("", "the frontmatter must be `key: value` lines")
        return None
    values: dict[str, str | None] = {}

    def take(mapping: yaml.MappingNode, prefix: str) -> None:
        for label, value in mapping.value:
            key = prefix + (label.value if isinstance(label, yaml.ScalarNode) else "?")
            found.lines[key] = label.start_mark.line + 1
            if key in values:
                found.fault(key, f"{key[:64]!a} is repeated")
                continue
            values[key] = " ".join(value.value.split()) if isinstance(value, yaml.ScalarNode) else None
            if key == "metadata" and isinstance(value, yaml.MappingNode):
                take(value, "metadata.")

    take(root, "")
    return values


def _fill(found: Manifest, values: dict[str, str | None], folder: str | None) -> None:
    name = values.get("name", folder) or ""
    found.name = folder or name
    if not NAME.fullmatch(name):
        found.fault("name", f"the name {name[:80]!a} must be up to 64 lower-case letters, digits and single hyphens")
    elif name != found.name:
        found.fault("name", f"the name {name} differs from its folder's, {folder!a}")

    found.description = values.get("description") or ""
    if not 0 < len(found.description) <= MAX_DESCRIPTION:
        found.fault("description", f"it needs a description: text of up to {LONG_DESCRIPTION} characters")
    elif len(found.description) > LONG_DESCRIPTION:
        warning = f"the description is over {LONG_DESCRIPTION} characters, so a harness may cut or skip it"
        found.warnings.append((found.lines["description"], warning))

    if values.get("metadata"):
        found.fault("metadata", "metadata must be `key: value` lines")
    for key in values.keys() - {"metadata.disco-role"}:
        if re.search("disco.?role", key, re.IGNORECASE):  # passing over it would show a meta skill to Researchers
            found.fault(key, "disco-role belongs under `metadata:`, spelt so and indented with plain spaces")
    if (role := values.get("metadata.disco-role", "operating")) not in get_args(Role):
        found.fault("metadata.disco-role", f"the role must be operating, meta or shared, not {str(role)[:40]!a}")
    elif "metadata.disco-role" in values:
        found.role = cast(Role, role)

    hidden = (values.get("disable-model-invocation", "false") or "").lower()
    if hidden not in ("true", "yes", "false", "no"):
        found.fault("disable-model-invocation", "disable-model-invocation must be true or false")
    found.listed = hidden in ("false", "no")
    found.area, found.family = ((values.get(f"metadata.{key}") or "")[:MAX_LABEL] for key in ("area", "family"))
