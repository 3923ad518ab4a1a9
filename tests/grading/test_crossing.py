"""The rule: the candidate gets copies, and only its answers and the chosen outputs come back.

Whatever else it tries changes nothing, and a verdict that sealing could have changed is not given.
"""

import textwrap

import pytest

from tests.support.sealing import CAUSE, LOAD, SCRIPT, grade, refused, works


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
