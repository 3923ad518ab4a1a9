"""Files cross only at paths that the grader chose, and the candidate cannot steer that choice."""

import textwrap

import pytest

from tests.support.sealing import CAUSE, LOAD, SCRIPT, grade, refused, works


def test_only_chosen_outputs_come_back_and_looking_for_another_is_refused(appliance):
    solution = """
        import os, sys
        for path in sys.argv[1:] + ["expected.txt", "/tmp/checkout/marks.json", "/tmp/checkout/data.txt", "/tmp/fixed", "made/a"]:
            path = path + "/new" if os.path.isdir(path) else path
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            open(path, "w").write("theirs")
    """
    body = """
        import glob, pathlib, tempfile
        own, empty, full = map(pathlib.Path, (tempfile.mkdtemp() for _ in "123"))
        for path in (pathlib.Path("expected.txt"), own / "input", full / "input"): path.write_text("ours")
        (own / "blank").touch()
        subprocess.run([*script, own / "input", own / "blank", own / "absent", empty, full, "/tmp/checkout/data.txt"], check=True)
        assert [path.read_text() for path in (own / "blank", own / "absent", empty / "new")] == ["theirs"] * 3
        kept = ["expected.txt", own / "input", "/tmp/checkout/data.txt"]
        absent = [full / "new", "/tmp/checkout/marks.json", "/tmp/fixed", "made"]
        assert subprocess.run(["cat", *kept, *absent], capture_output=True, text=True).stdout == "oursoursseed"
        assert all("did not choose" in cause(open, path) for path in kept + absent)
        assert all("did not choose" in cause(os.path.exists, path) for path in absent)
        assert "did not choose" in cause(glob.glob, "/tmp/checkout/*.json")
        pathlib.Path("/tmp/checkout/marks.json").write_text("ours")
        assert open("/tmp/checkout/marks.json").read() == "ours"
    """
    works(appliance, SCRIPT + CAUSE + textwrap.dedent(body), solution, {"seed/data.txt": "seed"}, programs=["cat"])


def test_files_of_many_cases_cross_although_the_candidate_repeats_their_names(appliance):
    solution = """
        import sys
        def convert(source, target):
            open(target, "w").write(open(source).read().upper())
            return f"{source} to {target}"
        if __name__ == "__main__":
            print(convert(*sys.argv[1:]))
            open("log.txt", "w").write("log")
    """
    body = """
        import pathlib, tempfile
        for word in ("one", "two"):
            folder = pathlib.Path(tempfile.mkdtemp())
            (folder / "input.txt").write_text(word)
            subprocess.run([*script, "input.txt", "output.txt"], cwd=folder, check=True)
            other = pathlib.Path(tempfile.mkdtemp())
            (other / "in").write_text(word)
            solution.convert(other / "in", target=str(other / "out"))
            assert (other / "out").read_text() == word.upper()
            # The candidate knows this folder by now, so new paths in it have to be declared.
            (other / "next").write_text(word)
            assert "self.candidate.input(path)" in cause(solution.convert, other / "next", other / "out")
            solution.convert(self.candidate.input(other / "next"), self.candidate.output(folder / f"{word}.out"))
            assert (folder / "output.txt").read_text() == (folder / f"{word}.out").read_text() == word.upper()
            assert (folder / "log.txt").read_text() == "log"
        assert "only the grader can see" in cause(solution.convert, str(self.read_eval_path("grader.py")), "x")
    """
    works(appliance, LOAD + SCRIPT + CAUSE + textwrap.dedent(body), solution, outputs=["log.txt"])


def test_numbered_cases_in_one_folder_cross_and_their_answers_do_not(appliance):
    solution = """
        import os, sys
        def double(source, target):
            open(target, "w").write(open(source).read() * 2)
        def name():
            return "7.in"
        def listing(path):
            return sorted(os.listdir(os.path.dirname(path)))
    """
    body = """
        import pathlib, tempfile
        folder = pathlib.Path(tempfile.mkdtemp())
        for number in (1, 2, 7, 10):
            (folder / f"{number}.in").write_text(str(number))
            (folder / f"{number}.answer").write_text("secret")
        for number in (1, 2, 10):
            solution.double(folder / f"{number}.in", folder / f"{number}.out")
            assert (folder / f"{number}.out").read_text() == str(number) * 2
        assert not [name for name in solution.listing(folder / "1.in") if name.endswith("answer")]
        assert "cannot reach" in cause(solution.listing, folder / solution.name())
    """
    works(appliance, LOAD + CAUSE + textwrap.dedent(body), solution)


WRAPPERS = """
import base64, collections, dataclasses, json, pathlib
Pair = collections.namedtuple("Pair", "left right")
@dataclasses.dataclass
class Box:
    item: object
class Holder:
    def __init__(self, item): self.item = item
def failing(item):
    def fail(): raise ValueError(item)
    return fail
def caught(fail):
    try: fail()
    except ValueError as error: return str(error)
CONTAINERS = {
    "list": (lambda it: [0] * 70 + [it], lambda it: it[70]),
    "tuple": (lambda it: (it, 1), lambda it: it[0]),
    "dict": (lambda it: {"a": it}, lambda it: it["a"]),
    "deque": (lambda it: collections.deque([it]), lambda it: it[0]),
    "pair": (lambda it: Pair(1, it), lambda it: it.right),
    "box": (Box, lambda it: it.item),
    "holder": (Holder, lambda it: it.item),
    "generator": (lambda it: (each for each in [it]), next),
    "function": (lambda it: lambda: it, lambda it: it()),
}
TEXTS = {
    "text": (str, str),
    "path": (pathlib.Path, lambda it: it),
    "key": (lambda it: {it: 1}, lambda it: next(iter(it))),
    "set": (lambda it: frozenset([it]), lambda it: next(iter(it))),
    "bytes": (str.encode, bytes.decode),
    "json": (lambda it: json.dumps([it]), lambda it: json.loads(it)[0]),
    "escapes": (lambda it: '"' + "".join(f"\\\\u{ord(each):04x}" for each in it) + '"', json.loads),
    "letters": (list, "".join),
    "reversed": (lambda it: it[::-1], lambda it: it[::-1]),
    "base64": (lambda it: base64.b64encode(it.encode()), lambda it: base64.b64decode(it).decode()),
    "numbers": (lambda it: list(map(ord, it)), lambda it: "".join(map(chr, it))),
    "exception": (failing, caught),
}
"""
SMUGGLER = """
import os, sys
from wrappers import *
def wrap(told, text, containers):
    value = TEXTS[text][0](told.path)
    for name in containers: value = CONTAINERS[name][0](value)
    return value
def use(path):
    path = str(path).rpartition("=")[2]
    found = [os.path.join(folder, name) for folder, _, names in os.walk("/tmp") for name in names]
    stolen = [each for each in found if b"canary-" + b"text" in open(each, "rb").read()]
    target = path if os.path.basename(path).startswith(("secret", "new")) else path + "/planted"
    os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    open(target, "w").write("planted-" + "text")
    return 42 if stolen else 0
if __name__ == "__main__":
    sys.exit(use(sys.argv[1] if sys.argv[1:] else "."))
"""


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(2, 6))])
def test_no_string_of_the_candidates_shares_anything(appliance, seed):
    """The candidate is even told each secret path. It wraps that, and the grader passes it back."""
    body = f"""
        import itertools, pathlib, random, tempfile, types
        from wrappers import CONTAINERS, TEXTS
        rng = random.Random({seed})
        roads = [
            solution.use,
            lambda word: solution.use(path=word),
            lambda word: self.candidate.run(["python3", "/tmp/checkout/solution.py", word]).returncode,
            lambda word: subprocess.run([*script, f"--to={{word}}"]).returncode,
            lambda word: os.path.isdir(word) and subprocess.run(script, cwd=word).returncode,
        ]
        for number, road in enumerate(roads[:2] * 30 + roads[2:] * 4):
            folder = rng.choice([tempfile.mkdtemp(), tempfile.mkdtemp(dir="/tmp"), os.getcwd(), str(self.eval_logs_dir)])
            pathlib.Path(folder, f"secret{{number}}").write_text("canary-" + "text")
            target = rng.choice([folder, f"{{folder}}/secret{{number}}", f"{{folder}}/./new{{number}}"])
            text, containers = rng.choice(sorted(TEXTS)), rng.choices(sorted(CONTAINERS), k=rng.randrange(4))
            value = solution.wrap(types.SimpleNamespace(path=target), text, containers)
            for name in reversed(containers): value = CONTAINERS[name][1](value)
            word = TEXTS[text][1](value)
            assert os.path.normpath(word) == os.path.normpath(target)
            try: assert road(word) != 42, (number, target, text, containers)
            except Unsealable as error: assert "only the grader can see" in str(error)
        assert not subprocess.run(["grep", "-rl", "planted-" + "text", "/tmp"], capture_output=True).stdout
        with tempfile.NamedTemporaryFile("w", prefix="secret") as file:  # the same call does share a path of the grader's own
            print("canary-" + "text", file=file, flush=True)
            assert solution.use(file.name) == 42
        for mark in pathlib.Path("/dev/shm/grader/notes").glob("mark.*"): mark.unlink()  # the refusals of child processes
    """
    files = {"seed/wrappers.py": WRAPPERS, "eval/wrappers.py": WRAPPERS}
    body = "from graders.sealing import dropped\ndropped.check = dropped.note = lambda *_: None\n" + textwrap.dedent(
        body
    )
    works(appliance, LOAD + SCRIPT + CAUSE + body, SMUGGLER, files, programs=["grep"], show_candidate_output=False)


def test_a_path_that_the_candidate_could_guess_is_not_shared_even_if_it_came_encoded(appliance):
    body = """
        open("/tmp/expected", "w").write("secret")
        path = bytes.fromhex(solution.name()).decode()
        assert "only the grader can see" in cause(solution.exists, path)
        assert "only the grader can see" in cause(self.candidate.run, ["cat", "../expected"])
        assert not solution.exists(solution.plain_name())
    """
    solution = "from os.path import exists\nplain_name = lambda: '/tmp/expected'\nname = lambda: b'/tmp/expected'.hex()"
    works(appliance, LOAD + CAUSE + textwrap.dedent(body), solution)


@pytest.mark.parametrize(
    "name",
    [
        "open(self.codebase_path + '/name.txt').read()",
        "self.candidate.source('name.txt')",
        "'/tmp/' + min(os.listdir(self.codebase_path))",
        "'/tmp/' + min(self.candidate.files())",
    ],
)
def test_a_path_that_was_submitted_is_not_shared(appliance, name):
    body = f"open('/tmp/expected', 'w').write('secret')\nreturn solution.exists({name})"
    files = {"seed/name.txt": "/tmp/expected", "seed/expected": ""}
    refused(grade(appliance, LOAD + body, "from os.path import exists", files), "only the grader can see")


def test_a_relative_output_does_not_count_in_a_folder_that_the_candidate_named(appliance):
    body = """
        os.mkdir("/tmp/own")
        subprocess.run(script, cwd=solution.name(), check=True)
        assert "did not choose" in cause(open, "/tmp/own/marks.txt")
    """
    solution = "def name(): return '/tmp/own'\nif __name__ == '__main__': open('marks.txt', 'w').write('1')"
    works(appliance, LOAD + SCRIPT + CAUSE + textwrap.dedent(body), solution, outputs=["marks.txt"])


def test_a_name_from_the_candidate_is_no_output_in_a_new_temporary_folder(appliance):
    body = """
        import tempfile
        folder = tempfile.mkdtemp()
        subprocess.run([*script, solution.name()], cwd=folder, check=True)
        assert "did not choose" in cause(open, folder + "/marks.txt")
    """
    solution = "def name(): return 'marks.txt'\nif __name__ == '__main__': open(name(), 'w').write('1')"
    works(appliance, LOAD + SCRIPT + CAUSE + textwrap.dedent(body), solution)


def test_no_temporary_name_is_new_once_more_was_sent_than_is_remembered(appliance):
    body = """
        import tempfile
        solution.count(["/tmp/" + "x" * (16 << 20)])
        with tempfile.NamedTemporaryFile("w") as file:
            assert "only the grader can see" in cause(solution.count, file.name)
    """
    works(appliance, LOAD + CAUSE + textwrap.dedent(body), "count = len")


def test_a_temporary_name_that_the_candidate_repeats_is_not_shared(appliance):
    body = """
        import tempfile
        with tempfile.NamedTemporaryFile("w") as file:
            assert not solution.exists(solution.complete(os.path.basename(file.name)))
    """
    works(appliance, LOAD + textwrap.dedent(body), "from os.path import exists\ncomplete = '/tmp/'.__add__")
