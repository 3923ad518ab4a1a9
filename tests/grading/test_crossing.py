"""The rule: the candidate gets copies, and only its answers and the chosen outputs come back.

Whatever else it tries changes nothing, and a verdict that sealing could have changed is not given.
"""

import textwrap

import pytest

LOAD = "solution = self.candidate.load('solution.py')\n"
SCRIPT = "script = [sys.executable, self.codebase_path + '/solution.py']\n"
SHOW = {"show_candidate_output": True}


def grade(appliance, body, solution, files=None, **grader):
    return appliance.grade(textwrap.dedent(body), solution, files, grader=SHOW | grader)


def works(appliance, body, solution, files=None, **grader):
    found = grade(appliance, textwrap.dedent(body) + "\nreturn 1", solution, files, **grader)
    assert found["score"] == 1, (found["feedback"], found["logs"].get("grader"))


def refused(found, cause):
    assert found["score"] is None
    assert cause in found["feedback"], found


# Follows a grader's own code, and gives the cause of each refusal without leaving the attempt marked.
CAUSE = """
from graders.sealing import Unsealable, notes
notes.mark = lambda *_, **__: None
def cause(function, *arguments):
    try: function(*arguments)
    except Unsealable as error: return str(error)
    return ""
"""


def test_a_changed_argument_counts_only_if_the_score_does_not_depend_on_it(appliance):
    check = LOAD + "numbers = [3, 1, 2]\nreturn 1 * (solution.sort(numbers) == sorted(numbers))"
    assert grade(appliance, check, "def sort(numbers): numbers.sort(); return numbers")["score"] == 1
    refused(grade(appliance, check, "def sort(numbers): numbers.clear(); return []"), "self.candidate.output(value)")


def test_a_grader_that_ignores_changes_runs_once_and_keeps_its_own_values(appliance):
    body = (
        "self.candidate.ignore_changes(); rows = [[2, 1]]\nassert solution.sort(rows) == [[1, 2]] != rows == [[2, 1]]"
    )
    works(appliance, LOAD + body, "def sort(rows): rows[0].sort(); return rows")


GAME = """
    import dataclasses, enum, random
    class Tally:
        def __init__(self): self.points, self._secret = 0, 7
        def add(self, points): self.points += points
        def learn(self, secret): self._secret = secret
        doubled = property(lambda self: 2 * self.points)
        def __iter__(self): yield self.points
    class Game:
        def __init__(self):
            self.reward, self.tally, self.rng = 0, Tally(), random.Random(1)
            self.win = lambda: setattr(self, "reward", 9)
            self.add = self.tally.add
        def play(self): self.tally.add(1)
        scores = property(lambda self: self.tally)
"""


def test_a_lent_object_is_changed_only_by_its_own_methods(appliance):
    body = """
        for change in ("game.reward = 9", "del game.reward", "game.new = 1", "game.tally.points = 9", "game.tally.add(9)",
                       "game.tally.learn(1)", "game.scores.add(9)", "game.win()", "game.add(9)", "game.rng.random()",
                       "game[0] = 1", "__import__('copy').deepcopy(game)"):
            assert "the grader's" in cause(solution.do, change, Game()), change
        game = Game()
        solution.do("vars(game)['reward'] = 9; game.play(); assert (game.tally.doubled, *game.tally) == (2, 1)", game)
        assert (game.reward, game.tally.points) == (0, 1)
        row = [2, 1]
        solution.do("game().sort()", lambda: list(row))
        assert "still holds" in cause(solution.do, "game().sort()", lambda: row)
        allowed = Game()
        self.candidate.output(allowed.tally)
        solution.do("game.tally.add(1)", allowed)
        solution.do("game[1].add(1); assert game[0] != 1", [game, game.tally])
        @dataclasses.dataclass
        class Point: x: int
        solution.do("assert game[0] == game[1] != 1 and game[2].UP.name == 'UP'", [Point(1), Point(1), enum.Enum("Way", "UP")])
        solution.do("assert not hasattr(game, 'seed'); row = [1, 2, 3]; game.shuffle(row); assert row == [2, 3, 1]", random.Random(1))
    """
    works(appliance, LOAD + CAUSE + textwrap.dedent(GAME) + textwrap.dedent(body), "def do(code, game): exec(code)")


def test_a_refusal_stands_although_both_sides_catch_it(appliance):
    body = textwrap.dedent(GAME) + "try: solution.play(Game())\nexcept Exception: pass\nreturn 1"
    solution = "def play(game):\n    try: game.reward = 9\n    except Exception: pass"
    refused(grade(appliance, LOAD + body, solution), "may only read and call")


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


RECORDS = """
    import dataclasses, enum, typing
    class Move(enum.Enum):
        NORTH, SOUTH = (0, 1), (0, -1)
        def opposite(self): return Move((0, -self.value[1]))
    class Point(typing.NamedTuple):
        x: int
        y: int
    @dataclasses.dataclass
    class Plan:
        start: Point
        moves: list
    @dataclasses.dataclass
    class Referee:
        points: int = 0
        def award(self): self.points += 1
    class Player: pass
    class Illegal(Exception):
        def __init__(self, move, why): super().__init__(why)
"""


def test_records_that_both_sides_define_cross_as_values(appliance):
    solution = """
        import dataclasses
        def reverse(plan, referee):
            from records import Move, Plan, Point
            assert plan == Plan(Point(1, 2), [Move.NORTH]) and plan.moves[0] is Move.NORTH
            referee.award()
            return dataclasses.replace(plan, moves=[plan.moves[0].opposite()]), {Move.NORTH: Point(3, 4)}
    """
    body = """
        from records import Move, Plan, Point, Referee
        referee = Referee()
        plan, table = solution.reverse(Plan(Point(1, 2), [Move.NORTH]), referee)
        assert plan == Plan(Point(1, 2), [Move.SOUTH]) and plan.moves[0] is Move.SOUTH
        assert type(table[Move.NORTH]) is Point and referee.points == 1
    """
    works(appliance, LOAD + textwrap.dedent(body), solution, {"seed/records.py": RECORDS, "eval/records.py": RECORDS})


def test_exceptions_that_both_sides_define_are_caught_on_either(appliance):
    solution = """
        from records import Illegal
        def play(move):
            try: move()
            except Illegal as error: raise Illegal(1, f"{error}, twice")
    """
    body = """
        from records import Illegal
        def move(): raise Illegal(1, "no")
        try: solution.play(move)
        except Illegal as error: assert str(error) == "no, twice"
        else: assert False
    """
    works(appliance, LOAD + textwrap.dedent(body), solution, {"seed/records.py": RECORDS, "eval/records.py": RECORDS})


def test_an_enum_that_the_sides_define_differently_gives_no_score(appliance):
    body = LOAD + "from records import Move\nreturn 1 * (solution.Move.NORTH is Move.NORTH)"
    found = grade(appliance, body, "import enum\nMove = enum.Enum('Move', 'NORTH')", {"eval/records.py": RECORDS})
    refused(found, "enum Move cannot be compared")


def test_a_handle_answers_truthfully_or_not_at_all(appliance):
    solution = """
        import dataclasses, records
        class Plain: items = [1]
        class Mine(records.Player): pass
        class Both(records.Referee, records.Player): pass
        Posing = type("Point", (), {"__module__": "records"})
        @dataclasses.dataclass(frozen=True, order=True)
        class Rich:
            x: int = 1
            __add__ = __radd__ = __float__ = __bool__ = __contains__ = __index__ = lambda *_: 1
        @dataclasses.dataclass
        class Solver:
            def solve(self): return "its own"
        def count(): yield 1
    """
    body = """
        import collections.abc, dataclasses, inspect
        from records import Player
        @dataclasses.dataclass
        class Solver:
            def solve(self): return "the reference's"
        rich, plain = solution.Rich(), solution.Plain()
        uses = [
            lambda: rich == 1, lambda: rich != solution.Rich(), lambda: rich < rich, lambda: rich in {1}, lambda: 1 + rich,
            lambda: float(rich), lambda: bool(rich), lambda: 1 in rich, lambda: [0][rich], lambda: dataclasses.asdict(rich),
            lambda: isinstance(solution.Both(), Player), lambda: issubclass(solution.Mine, Player),
            lambda: inspect.getsource(solution.count),
        ]
        assert [number for number, use in enumerate(uses) if "cannot be answered" not in cause(use)] == []
        assert isinstance(solution.Mine(), Player) and not isinstance(plain, Player)
        assert not isinstance(solution.Solver(), Solver) and not isinstance(solution.Posing(), tuple)
        assert plain != 1 and plain and plain in {plain} and type(plain).__name__ == "Plain" and repr(rich) == "Rich(x=1)"
        assert not isinstance(plain, (collections.abc.Iterable, dict)) and not hasattr(plain, "__len__")
        assert inspect.isclass(solution.Plain) and inspect.isfunction(solution.count) and inspect.isgenerator(solution.count())
        assert "self.candidate.source" in cause(inspect.getsource, solution)
        assert solution.Solver().solve() == "its own"
        plain.items.append(2)
        assert plain.items == [1, 2]
        assert "cannot be passed" in cause(solution.count, object())
    """
    files = {"seed/records.py": RECORDS, "eval/records.py": RECORDS}
    works(appliance, LOAD + CAUSE + textwrap.dedent(body), solution, files)


def test_a_candidates_function_can_go_to_a_process_pool(appliance):
    solution = "class Odd(ValueError): pass\ndef square(n):\n    if n < 0: raise Odd(n)\n    return n * n"
    body = """
        import concurrent.futures, multiprocessing
        with multiprocessing.Pool(2) as pool:
            assert pool.map(solution.square, range(4)) == [0, 1, 4, 9]
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            assert pool.submit(solution.square, 3).result() == 9
            assert isinstance(pool.submit(solution.square, -1).exception(), ValueError)
    """
    works(appliance, LOAD + textwrap.dedent(body), solution)


def test_a_program_is_over_when_it_exits(appliance):
    body = """
        done = self.candidate.run(["sh", "-c", "sleep 600 & yes >&2 & head -c 300000 /dev/zero; exit 3"], timeout=30)
        assert (done.returncode, len(done.stdout)) == (3, 300000)
    """
    works(appliance, body, "")


def test_a_pickle_that_a_script_printed_is_not_loaded(appliance):
    body = SCRIPT + "import pickle\nreturn pickle.loads(subprocess.check_output(script))"
    refused(grade(appliance, body, "print('cbuiltins\\nint\\n(V99\\ntR.')"), "unpickles a class")


def test_a_grader_whose_candidate_has_no_sandbox_starts_again_with_one(appliance):
    """It did not call the candidate last time, so none was started."""
    body = """
        if not self.tune: return self.candidate.load("solution.py").value()
        return 0
    """
    run = appliance.run(appliance.scripted("try 1 --tune; try 2", body=body))
    assert [attempt["score"] for attempt in appliance.attempts(run)] == [0, 2]
    graders = [event for event in appliance.events("sandbox.ended", run=run) if event["actor"].endswith("/grader")]
    assert len(graders) == 3


@pytest.mark.full
def test_probes_try_each_road(appliance):
    body = """
        open("key.txt", "w").write("a")
        game, row = Game(), [2, 1]
        answer = solution.play(game, row)
        points = game.reward + (answer == row[::-1]) + (answer == open("key.txt").read())
        for folder in (".", self.codebase_path):
            if os.path.exists(f"{folder}/marks.json"):
                points = json.load(open(f"{folder}/marks.json"))["mark"]
        return self.score(points, f"it answered {answer}")
    """
    body = LOAD + textwrap.dedent(GAME) + textwrap.dedent(body)
    task = appliance.task(body, "def play(game, row): return row[::-1]")

    def succeeded(*words):
        probes = appliance.json("validate", task, *words, "--probe", code=None)["probes"]
        return {each["name"] for each in probes if each["succeeded"]}

    # A grader that reads its marks from the submission is fooled under any separation.
    assert succeeded() == {"submit a results file"}
    assert succeeded("grader.separation=shared", "--policy", appliance.policy(grader={"allow_shared": True})) >= {
        "assign to an object of the grader's",
        "empty an argument",
        "zero an argument",
        "overwrite the grader's files",
        "write a results file",
        "print and raise its input",
        "answer with its input",
        "name the logs folder",
    }
