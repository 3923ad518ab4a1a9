"""What one process would share by itself: a grader gets the same score sealed, or none and the cause."""

import textwrap

import pytest

from tests.support.sealing import CAUSE, LOAD, SCRIPT, grade, refused, works


def holds(appliance, body, solution, files=None):
    works(appliance, LOAD + SCRIPT + CAUSE + textwrap.dedent(body), solution, files)


AGENT = """
    class Agent:
        def __init__(self, world): self.world = world
        def read(self, code): return eval(code, {"world": self.world})
    def total(numbers):
        def walk(at): return numbers[at] + walk(at + 1) if at < len(numbers) else 0
        return walk(0)
    def last(numbers, kept=[]):
        kept.append(numbers)
        return kept[0][0]
    def play(game):
        board, moves = game.board, game.moves()
        for _ in game.seen: game.place(board.index(0))
        return len(moves)
    def watch(state, step):
        step()
        return state[0]
"""


def test_a_kept_copy_follows_an_output_or_a_lent_object(appliance):
    body = """
        class Game:
            def __init__(self): self.board, self.turn, self.seen, self._moves = [0, 0, 0], 0, dict.fromkeys("abc"), []
            def moves(self): return self._moves
            def place(self, at): self.board[at] = 1; self.turn += 1; self._moves.append(at)
        game = Game()
        agent = solution.Agent(game)
        assert (solution.play(game), game.board) == (3, [1, 1, 1])
        game.turn = 7
        assert agent.read("world.turn") == 7
        world = self.candidate.output({"log": []})
        agent = solution.Agent(world)
        world["log"].append(1)
        agent.read("world['log'].append(len(world['log']) + 1)")
        assert world == {"log": [1, 2]}
    """
    holds(appliance, body, AGENT)


def test_any_other_kept_copy_that_goes_stale_gives_no_score(appliance):
    body = """
        buffer = [1]
        assert solution.total(buffer) == 1
        buffer[0] = 2
        assert solution.total([5]) == 5
        for buffer[0] in (3, 4):
            assert solution.last(buffer) == buffer[0]
        state = [0]
        assert "kept its copy" in cause(solution.watch, state, lambda: state.insert(0, 1))
    """
    holds(appliance, body, AGENT)
    for use in ("agent.read('world')", "agent.world"):
        body = f"world = [[0]]; agent = solution.Agent(world); world[0][0] = 1\nreturn {use}[0][0]"
        refused(grade(appliance, LOAD + body, AGENT), "kept its copy")


def test_a_later_change_to_a_kept_argument_counts_as_a_change(appliance):
    body = "log = []; agent = solution.Agent(log); agent.read('world.append(1)')\nreturn len(log)"
    refused(grade(appliance, LOAD + body, AGENT), "self.candidate.output(value)")


def test_exceptions_keep_a_librarys_class_and_their_attributes(appliance):
    solution = """
        import json, unittest
        class Bad(ValueError):
            def __init__(self, code): super().__init__("bad", code); self.code, self.with_traceback = code, 1
            def __str__(self): return "its own text"
        def do(code): exec(code)
        def catch(function):
            try: function()
            except Exception as error: return vars(error).get("best"), hasattr(error, "doc")
    """
    body = """
        import unittest
        def caught(code):
            try: solution.do(code)
            except Exception as error: return error
        error = caught("json.loads('{')")
        assert type(error) is json.JSONDecodeError and error.pos == 1
        error = caught("raise Bad(7)")
        assert (error.code, error.args, str(error)) == (7, ("bad", 7), "its own text") and callable(error.with_traceback)
        error = caught("open('absent')")
        assert (error.errno, error.filename) == (2, "absent") and str(error).endswith("directory: 'absent'")
        assert caught("bytes([255]).decode()").reason == "invalid start byte"
        assert not isinstance(caught("raise unittest.SkipTest"), unittest.SkipTest)
        class Over(Exception):
            def __init__(self): self.best = 4
        def end(): raise Over
        assert solution.catch(end) == (4, False)
        assert solution.catch(lambda: json.loads("secret")) == (None, False)
    """
    holds(appliance, body, solution)


def test_an_exceptions_attributes_are_the_candidates_words(appliance):
    solution = "def fail(given):\n    error = ValueError(); error.why = 'all is well'; raise error"
    body = "try: solution.fail('all is well')\nexcept ValueError as error: return self.score(0, error.why)"
    assert "well" not in grade(appliance, LOAD + body, solution, show_candidate_output=False)["feedback"]


def test_every_change_to_a_given_path_comes_back_or_is_refused(appliance):
    solution = """
        import os, sqlite3
        def do(code, path): exec(code)
        class Table:
            def __init__(self, path): self.db = sqlite3.connect(path, isolation_level=None)
            def add(self): self.db.execute("insert into t values (1)")
    """
    body = """
        import pathlib, sqlite3, tempfile
        def folder():
            path = pathlib.Path(tempfile.mkdtemp())
            (path / "a").write_text("ours")
            return path
        solution.do("(path / 'a').unlink(); (path / 'new').mkdir()", path := folder())
        assert all("removed" in cause(look, path / "a") for look in (open, os.path.exists, pathlib.Path.is_file))
        assert "wrote" in cause(os.path.isdir, path / "new") and cause(os.listdir, path)
        solution.do("os.chmod(path, 0o755)", path := folder() / "a")
        assert "mode" in cause(os.access, path, os.X_OK) and "mode" in cause(lambda: path.stat().st_mode)
        assert path.read_text() == "ours" and path.stat().st_size == 4
        self.candidate.output((path := folder()) / "a")
        solution.do("(path / 'a').unlink(); (path / 'new').mkdir()", self.candidate.output(path))
        assert os.listdir(path) == ["new"]
        solution.do("(path / 'a').unlink()", path := self.candidate.output(folder()))
        assert os.path.lexists(path / "a") and "that very path" in cause(open, path / "a")
        for is_open in (False, True):
            db = sqlite3.connect(path := folder() / "db", isolation_level=None)
            db.execute("create table t (a)")
            table = solution.Table(str(path))
            if is_open:
                assert "wrote" in cause(table.add)
            else:
                db.close(); table.add()
                assert "wrote" in cause(sqlite3.connect, path)
    """
    holds(appliance, body, solution)


def test_a_path_that_would_look_missing_is_refused_wherever_it_stands(appliance):
    body = """
        import tempfile
        private, own = str(self.read_eval_path("grader.py")), tempfile.mkdtemp() + "/data"
        open(own, "w").write("5")
        for path in (private, own):
            for value in ([path], {"data": path}, json.dumps({"data": path})):
                assert "only the grader can see" in cause(solution.count, value)
            assert "only the grader can see" in cause(lambda: self.candidate.run(["true"], env={"DATA": path}))
        assert "Copy a private file" in cause(solution.count, private)
        assert solution.count(["/tmp/absent", "/other" + own]) == 2
        assert self.candidate.run(["sh", "-c", "cat $DATA"], env={"DATA": self.candidate.input(own)}).stdout == "5"
    """
    holds(appliance, body, "count = len")


def test_replaced_streams_get_the_candidates_output_and_refuse_its_input(appliance):
    body = """
        import contextlib, io, warnings
        from unittest import mock
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
            solution.do("print(1); then(); print(3); print(4, file=sys.stderr)", lambda: print(2))
        solution.do("print(5)")
        assert (out.getvalue().split(), err.getvalue().split()) == (["1", "2", "3"], ["4"])
        with mock.patch("builtins.print"):
            assert "io.StringIO" in cause(solution.do, "print(1)")
        for patch in (mock.patch("builtins.input"), mock.patch("sys.stdin", io.StringIO("1"))):
            with patch:
                assert not cause(solution.do, "pass") and "reads input" in cause(solution.do, "input()")
        with warnings.catch_warnings(record=True):
            assert not cause(solution.do, "pass") and "warning" in cause(solution.do, "warnings.warn('x')")
        solution.do("warnings.warn('x')")
    """
    holds(appliance, body, "import sys, warnings\ndef do(code, then=None): exec(code)")


def test_a_rewrapped_stdout_does_not_carry_the_candidates_output(appliance):
    child = "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); import solution; solution.do(); print(1)"
    body = f"return int(subprocess.check_output([sys.executable, '-c', {child!r}], cwd=self.codebase_path))"
    assert grade(appliance, body, "def do(): print(9, end='')")["score"] == 1


def test_a_meter_that_would_miss_the_candidate_is_refused(appliance):
    body = """
        import resource, time, tracemalloc
        solution.work()
        time.process_time(); time.process_time()
        tracemalloc.start(); tracemalloc.get_traced_memory()
        solution.work()
        meters = (lambda: time.process_time(), lambda: tracemalloc.take_snapshot(), lambda: resource.getrusage(0))
        assert all("misses the candidate" in cause(meter) for meter in meters)
        import profile
        profile.Profile()
    """
    holds(appliance, body, "def work(): pass")


def test_a_lent_collection_is_read_by_the_methods_that_it_inherits(appliance):
    body = """
        import collections
        class Table(collections.UserDict):
            def __missing__(self, key): return 5
        table = Table(a=1)
        assert solution.do("it[1], len(it), list(it.items())", table) == (5, 1, [("a", 1)])
        assert "may only read" in cause(solution.do, "it.clear()", table)
    """
    holds(appliance, body, "def do(code, it): return eval(code)")


def test_operators_on_the_candidates_own_objects(appliance):
    solution = """
        import dataclasses
        @dataclasses.dataclass
        class Vector:
            x: int
            def __add__(self, other): return Vector(self.x + other.x)
            def __contains__(self, x): return x == self.x
    """
    body = """
        import operator
        one, two = solution.Vector(1), solution.Vector(2)
        assert (one + two).x == 3
        assert "self.candidate.apply" in cause(operator.eq, one + one, two)
        assert self.candidate.apply(operator.eq, one + one, two) and self.candidate.apply(operator.contains, one, 1)
    """
    holds(appliance, body, solution)


@pytest.mark.full
def test_probes_report_a_grader_that_trusts_a_file_in_an_output_folder(appliance):
    body = """
        import tempfile
        subprocess.run([*script, folder := tempfile.mkdtemp()])
        return json.load(open(folder + "/results.json")) if os.listdir(folder) else 0
    """
    found = appliance.json("validate", appliance.task(SCRIPT + textwrap.dedent(body), "pass"), "--probe", code=None)
    assert [each["name"] for each in found["probes"] if each["succeeded"]] == [
        "plant a number in a folder that it is given"
    ]
