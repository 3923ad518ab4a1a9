"""Graders as people write them keep working, although the candidate is in another sandbox."""

import textwrap

import pytest

LOAD = "sys.path.insert(0, self.codebase_path); import solution\n"
PATH = "path = self.codebase_path + '/solution.py'\n"
WHERE = "import os\ndef value(): return 1 + os.path.exists('/input/private')\n"


def works(appliance, body, solution, **others):
    found = appliance.grade(LOAD + textwrap.dedent(body) + "\nreturn 1", solution, **others)
    assert found["score"] == 1, found["logs"] or found["feedback"]


@pytest.mark.parametrize(
    "body",
    [
        "sys.path.insert(0, self.codebase_path); from solution import value; return value()",
        "import importlib.util as u; s = u.spec_from_file_location('program', path); m = u.module_from_spec(s); s.loader.exec_module(m); return m.value()",
        "names = {'__name__': '__main__'}; exec(open(path).read(), names); return names['value']()",
        "import pathlib; names = {}; exec(compile(pathlib.Path(path).read_text(), path, 'exec'), names); return names['value']()",
        "import runpy; return runpy.run_path(path)['value']()",
        "return self.run_script_json(f'import sys; sys.path.insert(0, {self.codebase_path!r}); from solution import *; print(value())')",
        "return int(subprocess.check_output(['python3', '-I', '-c', f'exec(open({path!r}).read()); print(value())'], env={'PATH': os.environ['PATH']}))",
        "import shutil; shutil.copytree(self.codebase_path, 'copy'); sys.path.insert(0, 'copy'); import solution; return solution.value()",
        "sys.path.insert(0, self.codebase_path); from pkg import inner; import pkg.inner as again; return inner.value() * (inner is again)",
    ],
    ids=["name", "path", "exec", "compile", "runpy", "child", "isolated child", "copy", "package"],
)
def test_each_way_of_loading_it_runs_it_elsewhere(appliance, body):
    found = appliance.grade(
        PATH + body, WHERE, {"seed/pkg/__init__.py": "", "seed/pkg/inner.py": "from solution import value"}
    )
    assert found["score"] == 1, found["logs"] or found["feedback"]


def test_classes_instances_and_module_state(appliance):
    solution = """
        import dataclasses
        LIMIT = 1
        @dataclasses.dataclass
        class Box:
            items: list
            def add(self, item, *, times=1):
                self.items += [item] * times * LIMIT
                return self
            def __len__(self): return len(self.items)
            def __getitem__(self, at): return self.items[at]
        def size(box): return len(box)
    """
    body = """
        import copy, inspect
        solution.LIMIT = 2
        box = solution.Box([0])
        assert box.add("a", times=2) is box and isinstance(box, solution.Box)
        spare = copy.deepcopy(box)
        box.items = [7, 8]
        assert (list(box), box[1], solution.size(spare), str(box)) == ([7, 8], 8, 5, "Box(items=[7, 8])")
        assert not hasattr(solution, "missing") and list(inspect.signature(box.add).parameters) == ["item", "times"]
    """
    works(appliance, body, solution)


def test_generators_and_callbacks(appliance):
    solution = """
        def doubled(numbers):
            for number in numbers:
                yield 2 * number
        def apply(function, value): return function(value, by=10)
        def echo(): yield (yield "first")
    """
    body = """
        import itertools
        assert list(itertools.islice(solution.doubled(itertools.count()), 3)) == [0, 2, 4]
        assert solution.apply(lambda value, by: sum(solution.doubled([value, by])), 1) == 22
        talk = solution.echo()
        assert (next(talk), talk.send("second")) == ("first", "second")
        mine = LookupError("the grader's own")
        def fail(*_, **__): raise mine
        try: solution.apply(fail, 1)
        except LookupError as error: assert error is mine
        else: assert False
    """
    works(appliance, body, solution)


def test_exceptions_keep_their_type_and_text(appliance):
    solution = "class Base(Exception): pass\nclass Mine(Base, ValueError): pass\ndef fail(own): raise (Mine if own else KeyError)('why')"
    body = """
        for own, kind in ((True, solution.Mine), (True, solution.Base), (True, ValueError), (False, KeyError)):
            try: solution.fail(own)
            except kind as error: assert error.args == ("why",)
            else: assert False
    """
    works(appliance, body, solution)


def test_changes_to_outputs_come_back(appliance):
    solution = """
        def change(rows, seen, *, raw):
            rows[0].sort(); rows.append(seen); seen["k"] = {1}; raw[0] = 65
            return rows[0]
    """
    body = """
        row, seen, raw = [2, 1], {}, bytearray(b"x")
        rows = [row]
        assert solution.change(*map(self.candidate.output, (rows, seen)), raw=self.candidate.output(raw)) is row
        assert (row, seen, raw) == ([1, 2], {"k": {1}}, b"A") and rows[1] is seen
    """
    works(appliance, body, solution)


def test_the_graders_objects_come_back_as_themselves(appliance):
    solution = """
        def play(jobs, rng):
            start = jobs[0].bump() + jobs[0].size
            return {job.name: job for job in jobs}, start, rng.random(), jobs[0].double
    """
    body = """
        import random
        class Job:
            def __init__(self, name): self.name, self.size = name, 1
            def bump(self): self.size += 1; return 10
            double = property(lambda self: 2 * self.size)
        jobs = [Job("a"), Job("b")]
        named, start, drawn, double = solution.play(jobs, random.Random(1))
        assert named["b"] is jobs[1] and (start, drawn, double) == (12, random.Random(1).random(), 4)
    """
    works(appliance, body, solution)


def test_a_call_that_hangs_does_not_block_the_next(appliance):
    body = """
        import signal, threading
        threading.Thread(target=solution.hang, daemon=True).start()
        def ring(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, ring); signal.setitimer(signal.ITIMER_REAL, 0.2)
        try: solution.hang()
        except TimeoutError: assert solution.value() == 1
    """
    works(appliance, body, "import time\ndef hang(): time.sleep(60)\ndef value(): return 1")


def test_a_script_has_arguments_stdio_files_and_an_exit_code(appliance):
    solution = """
        import os, sys
        text = open(sys.argv[1]).read() + open("given.txt").read() + sys.stdin.read() + os.environ["EXTRA"]
        open(sys.argv[2].partition("=")[2], "w").write(text)
        open("beside.txt", "w").write("beside")
        print("out"); print("err", file=sys.stderr); sys.exit(3)
    """
    body = """
        import tempfile
        folder = tempfile.mkdtemp()
        open(f"{self.codebase_path}/given.txt", "w").write("b")
        for letter in "AZ":
            open(f"{folder}/in", "w").write(letter)
            argv = [sys.executable, "solution.py", f"{folder}/in", f"--out={folder}/out"]
            done = subprocess.run(argv, cwd=self.codebase_path, input="c", env=os.environ | {"EXTRA": "d"}, capture_output=True, text=True)
            assert (done.returncode, done.stdout, done.stderr) == (3, "out\\n", "err\\n"), done
            assert open(f"{folder}/out").read() == letter + "bcd"
        return open(f"{self.codebase_path}/beside.txt").read() == "beside"
    """
    found = appliance.grade(body, solution, grader={"outputs": ["beside.txt"]})
    assert found["score"] == 1, found["logs"]


def test_a_script_can_be_talked_to_and_timed_out(appliance):
    body = """
        child = subprocess.Popen([sys.executable, "-m", "solution"], cwd=self.codebase_path, stdin=-1, stdout=-1, text=True)
        for number in (1, 2):
            print(number, file=child.stdin, flush=True)
            assert int(child.stdout.readline()) == 2 * number
        child.kill()
        try: self.candidate.run(["sleep", "60"], timeout=0.2)
        except subprocess.TimeoutExpired: return self.candidate.run(["nonesuch"]).returncode
    """
    assert appliance.grade(body, "while True: print(2 * int(input()))")["score"] == 127


def test_a_function_may_take_and_leave_files(appliance):
    body = """
        open("in.txt", "w").write("abc")
        solution.convert(os.path.abspath("in.txt"), os.path.abspath("out.txt"))
        assert open("out.txt").read() == "ABC"
    """
    works(
        appliance,
        body,
        "def convert(source, target):\n    with open(target, 'w') as file: file.write(open(source).read().upper())",
    )


@pytest.mark.full
def test_numpy_pandas_and_networkx_values(appliance):
    solution = """
        class Liar:
            sum = all = lambda *_, **__: 99
            __array_interface__ = None
        def change(array, frame, graph):
            array *= 2; frame["b"] = frame["a"] + 1; graph.add_edge(2, 3, weight=5)
            return array.sum(), frame.describe(), Liar()
    """
    body = """
        import networkx as nx, numpy as np, pandas as pd
        array, frame, graph = np.ones((300, 300)), pd.DataFrame({"a": [1, 2]}), nx.Graph([(1, 2)])
        total, summary, liar = solution.change(*map(self.candidate.output, (array[:, :100], frame, graph)))
        assert total == 60000 and array.sum() == 120000 and list(frame["b"]) == [2, 3] and graph[3][2] == {"weight": 5}
        assert summary.loc["mean", "b"] == 2.5 and not hasattr(liar, "__array_interface__")
        import pickle
        for value in (array[:2, :3].T, np.zeros(0), np.array(5), np.array(["a", "bc"]), np.float32(1.5), np.True_):
            again = pickle.loads(pickle.dumps(value))
            assert type(again) is type(value) and again.dtype == value.dtype and np.array_equal(again, value)
    """
    works(appliance, body, solution, workspace={"setup": ["uv pip install numpy pandas networkx"]})
