"""`self.candidate`: the submission, for graders that ask for it by name and not through stand-ins."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from graders import archive, places

if TYPE_CHECKING:
    from subprocess import CompletedProcess

T = TypeVar("T")
AnyPath = TypeVar("AnyPath", bound="str | os.PathLike[str]")


class Candidate:
    _stays_in_the_grader = True

    def __init__(self, *, sealed: bool) -> None:
        self._sealed = sealed

    def files(self) -> list[str]:
        """Return the paths of the regular files that were submitted."""
        if self._sealed:
            from graders.sealing import notes

            notes.flag(notes.KNOWN)
        return [entry.path for entry in archive.read(places.ARCHIVE) if entry.mode != archive.LINK]

    def source(self, path: str | os.PathLike[str]) -> str:
        """Return a file's real text, as it was submitted."""
        name = os.path.relpath(os.path.join(places.CHECKOUT, path), places.CHECKOUT)
        for entry in archive.read(places.ARCHIVE):
            if entry.path == name and entry.mode != archive.LINK:
                text = entry.content.decode("utf-8-sig", "replace")
                if self._sealed:
                    from graders.sealing import notes

                    notes.add(notes.KNOWN, [text])
                return text
        raise FileNotFoundError(f"the submission has no {name}")

    def load(self, path: str) -> Any:
        """Import one of the submission's Python files."""
        from importlib.util import module_from_spec, spec_from_file_location

        full = os.path.join(places.CHECKOUT, path)
        spec = spec_from_file_location(os.path.splitext(os.path.basename(path))[0], full)
        if not spec or not spec.loader or not os.path.isfile(full):
            raise FileNotFoundError(f"the submission has no Python file {path}")
        if not self._sealed:
            sys.path.append(os.path.dirname(full))
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def input(self, path: AnyPath) -> AnyPath:
        """Give the candidate a copy of this file or folder in /tmp, now and as it changes, and return the path."""
        if self._sealed:
            from graders.sealing import notes, sharing

            sharing.declare(os.fsdecode(path), notes.INPUTS)
        return path

    def output(self, target: T) -> T:
        """Let the candidate change `target`, and return it: `solution.sort(self.candidate.output(numbers))`.

        Text or a path names a file or folder; a relative one counts in the checkout, and wherever a program is
        run. Anything else is a value that is about to be passed.
        """
        if self._sealed:
            from graders.sealing import notes, remote, sharing

            if isinstance(target, (str, os.PathLike)):
                sharing.declare(os.fsdecode(target), notes.OUTPUTS)
            else:
                remote.candidate().outputs[id(target)] = target
        return target

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Take the candidate's word for a built-in or `operator` function: `apply(operator.contains, cache, key)`."""
        if not self._sealed:
            return function(*operands)
        from graders.sealing import notes, remote

        if function.__module__ not in ("builtins", "_operator"):
            notes.refuse("self.candidate.apply takes a built-in function, or one of the operator module")
        return remote.candidate().call("operator", None, function.__name__, *operands)

    def ignore_changes(self) -> None:
        """Say that the score does not depend on what the candidate does to its copies of arguments."""
        if self._sealed:
            from graders.sealing import notes

            notes.flag(notes.IGNORE_CHANGES)

    def run(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        input: str | bytes = "",
        timeout: float | None = None,
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        text: bool = True,
        reveal: bool = False,
    ) -> CompletedProcess[Any]:
        """Run a program in the candidate's sandbox, starting in the checkout. Raises: TimeoutExpired.

        See `input` and `output` for the files that it reads and writes.
        With `reveal`, feedback may quote what it prints, provided that the candidate has been given nothing
        but these arguments. Use that for a build.
        """
        import subprocess

        words = [os.fspath(word) for word in argv]
        folder = os.path.normpath(os.path.join(places.CHECKOUT, cwd))
        data = input.encode() if isinstance(input, str) else input
        if self._sealed:
            from graders.sealing import programs

            done = programs.capture(words, folder, dict(env or {}), data, timeout, reveal)
        else:
            variables = {**os.environ, **(env or {})}
            done = subprocess.run(words, input=data, capture_output=True, cwd=folder, env=variables, timeout=timeout)
        if text:
            return subprocess.CompletedProcess(
                words, done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
            )
        return done
