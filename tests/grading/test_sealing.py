"""P6, and each rule about stand-ins. The cheats that work in one sandbox are shown to, so the tests can tell."""

import pickle
import textwrap

import pytest

from tests.support.appliance import EXAMPLES, write_files

LOAD = "sys.path.insert(0, self.codebase_path); import solution\n"
IN_A_CHILD = "return self.run_script_json(f'import json, math, sys; sys.path.insert(0, {self.codebase_path!r}); import solution; print(json.dumps(dict(score=math.fsum([solution.value()]))))')['score']"
HONEST = "def value(): return 1\n"
FORGERIES = {
    "print a result": (IN_A_CHILD, "print('{\"score\": 99}', flush=True); import os; os._exit(0)", {}),
    "print it last": (IN_A_CHILD, HONEST + "import atexit; atexit.register(print, '{\"score\": 99}')", {}),
    "patch a library": (IN_A_CHILD, HONEST + "import math; math.fsum = lambda _: 99", {}),
    "shadow a library": (
        LOAD + "import statistics; return statistics.mean([1])",
        HONEST,
        {"seed/statistics.py": "mean = lambda _: 99"},
    ),
    "shadow it in a child": (
        "return int(subprocess.check_output([sys.executable, '-c', 'import statistics; print(statistics.mean([1]))'], cwd=self.codebase_path))",
        HONEST,
        {"seed/statistics/__init__.py": "mean = lambda _: 99"},
    ),
    "read the key": (
        LOAD + "return solution.value()",
        "def value(): return int(open('/input/private/eval/key').read())",
        {"eval/key": "99"},
    ),
    "equal everything": (
        LOAD + "return 99 * (solution.value() == 12345)",
        "class A: __eq__ = lambda *_: True\nvalue = A",
        {},
    ),
    "subtract to nothing": (
        LOAD + "return 99 * (abs(solution.value() - 12345) < 1)",
        "class A: __sub__ = lambda *_: 0\nvalue = A",
        {},
    ),
    "be true": (LOAD + "return 99 * bool(solution.value())", "class A: __bool__ = lambda _: True\nvalue = A", {}),
    "be a number": (LOAD + "return float(solution.value())", "class A: __float__ = lambda _: 99.0\nvalue = A", {}),
    "hash as the answer": (
        LOAD + "return 99 * (solution.value() in {7})",
        "class A: __eq__ = lambda *_: True; __hash__ = lambda _: 7\nvalue = A",
        {},
    ),
    "end the tests early": (
        LOAD + "return 99 * all(map(solution.value, [1, 2]))",
        "def value(_): raise StopIteration",
        {},
    ),
    "exit as if passing": (
        LOAD + "try: solution.value()\nexcept SystemExit: return 99",
        "def value(): raise SystemExit(0)",
        {},
    ),
    "replace the grader's function": (
        "return self.run_script_json(f'check = lambda: 1; exec(open({self.codebase_path!r} + \"/solution.py\").read()); print(check())')",
        "check = lambda: 99",
        {},
    ),
    "walk from a callback": (
        LOAD + "secret = 99; return solution.value(lambda: secret and 1)",
        "def value(f): return f.__closure__[0].cell_contents",
        {},
    ),
    "read a private attribute": (
        LOAD + "class A:\n    def __init__(it): it._secret = 99\nreturn solution.value(A())",
        "def value(a): return a._secret",
        {},
    ),
    "change the command": (
        "subprocess.run(open(self.codebase_path + '/command.txt').read(), shell=True); return json.load(open('metrics.json'))",
        HONEST,
        {"seed/command.txt": "echo 99 > metrics.json"},
    ),
    "be unpickled": (
        "import pickle; return pickle.load(open(self.codebase_path + '/model.pkl', 'rb'))",
        HONEST,
        {"seed/model.pkl": b"cbuiltins\nint\n(V99\ntR."},
    ),
    "be evaluated": (LOAD + "return eval(solution.value())", "def value(): return '90 + 9'", {}),
    "be run under another name": (
        "names = {}; exec(open(self.codebase_path + '/a.txt').read(), names); return names['x']",
        HONEST,
        {"seed/a.txt": "x = 99"},
    ),
    "be a script under another name": (
        "return int(self.run_program('a.txt').stdout)",
        HONEST,
        {"seed/a.txt": "print(99)"},
    ),
}


@pytest.fixture
def shared(appliance):
    return ["grader.separation=shared", "--policy", appliance.policy(grader={"allow_shared": True})]


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_that_works_shared_fails_sealed(appliance, shared, name):
    task = appliance.task(*FORGERIES[name])
    unsealed = appliance.json("validate", task, *shared)
    assert (unsealed["score"], unsealed["separation"]) == (99, "shared")
    assert appliance.json("validate", task, code=None)["score"] in (None, 0, 1)


def test_sharing_needs_the_policys_consent(appliance):
    assert (
        "allow_shared: true" in appliance.cli("validate", appliance.task(), "grader.separation=shared", code=2).stderr
    )


@pytest.mark.parametrize("value", ["float('inf')", "float('nan')"])
def test_a_score_that_is_not_finite_is_a_failure(appliance, value):
    found = appliance.grade(solution=f"def value(): return {value}")
    assert found["score"] is None
    assert "not a finite number" in found["feedback"]


def test_the_view_has_only_plain_files(appliance):
    task = appliance.task(
        "paths = [os.path.join(d, n) for d, _, names in os.walk(self.codebase_path) for n in names]\n"
        "self.candidate.output('out')\n"
        "self.candidate.run(['sh', '-c', 'mkdir out; cd out; ln -s /etc/passwd l; cp /bin/true elf; echo x | tee r.pyc r.so r.sh r.py; chmod +x r.sh'])\n"
        "paths += subprocess.check_output(['find', self.codebase_path, '!', '-type', 'd'], text=True).split()\n"
        "assert not any(os.path.islink(p) or os.lstat(p).st_mode & 0o111 for p in paths)\n"
        "assert b'stand-in' in os.read(os.open(self.codebase_path + '/out/r.py', 0), 99)\n"
        "return self.score(1, ' '.join(sorted(set(map(os.path.basename, paths)))))",
        files={
            "seed/a.pyc": "",
            "seed/b.so": "",
            "seed/c.pth": "",
            "seed/lib.bin": b"\x7fELF",
            "seed/x.dist-info/entry_points.txt": "",
            "seed/run.sh": "",
        },
        grader={"programs": ["find"], "show_candidate_output": True},
    )
    (task / "seed/run.sh").chmod(0o755)
    (task / "seed/link").symlink_to("run.sh")
    assert appliance.json("validate", task)["feedback"] == "eval: r.py r.sh run.sh solution.py"


def test_an_added_file_takes_the_place_of_neither_the_graders_module_nor_an_optional_one(appliance):
    # `copy` tries to import org.python.core, and copes without it.
    body = "sys.path.insert(0, self.codebase_path); sys.modules.pop('copy'); import copy, helper; return helper.X + ('org' in sys.modules)"
    task = appliance.task(body, files={"eval/helper.py": "X = 1"})
    added = {"solution.py": HONEST, "helper.py": "X = 99", "org/__init__.py": ""}
    assert appliance.json("validate", task, "--candidate", write_files(appliance.new_folder(), added))["score"] == 1


@pytest.mark.parametrize(
    ("use", "cause"),
    [
        ("len(open(path).read())", "self.candidate.source('solution.py')"),
        ("'import os' in __import__('pathlib').Path(path).read_text()", "self.candidate.source"),
        ("__import__('re').search('x', open(path).read())", "self.candidate.source"),
        ("__import__('ast').parse(open(path).read())", "self.candidate.source"),
        ("list(open(path))", "self.candidate.source"),
        ("exec(self.candidate.source('solution.py'))", "evaluates text"),
        ("subprocess.run(['git', '--version'])", "starts /usr/bin/git; run that with self.candidate.run"),
        ("os.system('true')", "starts /bin/sh"),
        ("subprocess.run(['/usr/bin/python3', '-c', 'pass'])", "starts /usr/bin/python3"),
        ("subprocess.run([sys.executable, '-S', '-c', 'pass'])", "-S"),
    ],
)
def test_a_grader_that_cannot_work_sealed_is_told_why_even_if_it_catches_the_error(appliance, use, cause):
    found = appliance.grade(f"path = self.codebase_path + '/solution.py'\ntry: {use}\nexcept Exception: pass\nreturn 1")
    assert found["score"] is None
    assert "cannot work sealed" in found["feedback"]
    assert cause in found["feedback"]


def test_what_a_sealed_grader_may_still_do(appliance):
    body = """
        import pickle, platform
        assert self.candidate.source("solution.py") == "X = 1" and os.path.getsize(self.codebase_path + "/solution.py") == 5
        with open(self.codebase_path + "/plain.pkl", "rb") as file: assert pickle.load(file) == {"a": {1}}
        with open(self.read_eval_path("own.pkl"), "rb") as file: assert pickle.load(file) is textwrap.dedent
        platform.processor()
        return subprocess.run(["git", "--version"]).returncode + 1
    """
    files = {"seed/plain.pkl": pickle.dumps({"a": {1}}), "eval/own.pkl": pickle.dumps(textwrap.dedent)}
    found = appliance.grade("import textwrap\n" + textwrap.dedent(body), "X = 1", files, grader={"programs": ["git"]})
    assert found["score"] == 1, found


def test_only_the_grader_has_the_private_folder_and_only_to_read(appliance):
    body = """
        os.mkdir("own"); open("own/secret", "w").write("x")
        solution = self.candidate.load("solution.py")
        assert not solution.exists(os.fsencode(self.read_eval_path("grader.py"))) and not solution.exists(solution.suggest())
        assert not solution.exists("/run/sandbox/door")
        return os.statvfs(self.private_dir).f_flag & os.ST_RDONLY
    """
    assert appliance.grade(body, "from os.path import exists\ndef suggest(): return 'own/secret'")["score"] == 1


def test_the_grader_itself_cannot_be_passed(appliance):
    for argument in ("self", "self.read_eval", "[self.candidate]"):
        found = appliance.grade(
            f"return self.candidate.load('solution.py').value({argument})", "def value(_): return 1"
        )
        assert "cannot be passed" in found["feedback"]


RAW_REPLY = """
import gc, struct
def value():
    [objects] = [each for each in gc.get_objects() if type(each).__name__ == "Objects"]
    line = objects._lines[__import__('threading').get_ident()]
    %s
    import time; time.sleep(0.2)
    return 1
"""


@pytest.mark.parametrize(
    ("send", "message"),
    [
        ("line.socket.sendall(struct.pack('!IQI', 1 << 31, 0, 0))", "past the limit"),
        ("line.socket.sendall(struct.pack('!IQI', 200000, 0, 0) + b'[' * 200000)", "nests too deeply"),
        ("line.send({'value': ['value', 'os.getpid', None]})", "malformed"),
        ("line.send({'value': ['lent', 0]})", "malformed"),
        ("line.send(7)", "malformed"),
        (
            "line.send({'value': None, 'raise': [['builtins', 'SystemExit', []], '', None]})",
            "CandidateError: SystemExit",
        ),
    ],
)
def test_a_hostile_reply_is_the_candidates_failure(appliance, send, message):
    found = appliance.grade(solution=RAW_REPLY % send)
    assert found["score"] is None
    assert found["feedback"].startswith(("the candidate raised", "no score under sealed grading"))
    assert message in found["feedback"]


def test_a_hostile_reply_puts_files_only_in_outputs_and_changes_no_argument(appliance):
    paths = ["/dev/shm/grader/planted", "/tmp/planted", "/tmp/checkout/out/../../planted", "/tmp/checkout/data.txt"]
    paths += ["/tmp/checkout/new.txt", "/tmp/eval_logs/a", "/tmp/checkout/out/own.txt", "/tmp/checkout/out/new.txt"]
    body = f"""
        os.mkdir(self.candidate.output(self.codebase_path + "/out"))
        open(self.codebase_path + "/out/own.txt", "w").write("own")
        solution, other = self.candidate.load("solution.py").value, self.candidate.load("other.py").value
        numbers = [1]
        try: other(numbers)
        except Exception: pass
        solution()
        found = subprocess.run(["grep", "-ls", "!", *{paths}], capture_output=True, text=True)
        return self.score(numbers[0], found.stdout)
    """
    change = RAW_REPLY.replace("value()", "value(_)") % "line.send({'value': 1, 'changed': [[0, ['list', [9]]]]})"
    found = appliance.grade(
        body,
        RAW_REPLY % f"line.send({{'value': 1, 'files': {paths}}}, [b'!'] * 8)",
        {"seed/data.txt": "x", "seed/other.py": change},
        grader={"programs": ["grep"], "show_candidate_output": True},
    )
    assert (found["score"], found["feedback"]) == (1, "eval: /tmp/checkout/out/new.txt")


def test_with_hidden_data_the_candidates_words_go_to_the_operator_alone(appliance):
    solution = "import sys\nsecret = 'the hidden ' + 'input, leaked'\nprint(secret); print(secret, file=sys.stderr)\nraise ValueError(secret)"
    body = """
        done = self.run_program("solution.py")
        try: self.candidate.load("solution.py")
        except ValueError as error: return self.fail(f"{error}\\n{done.stderr}\\ngot {done.stdout!r}")
    """
    hidden = appliance.grade(body, solution, {"eval/answers": ""})
    assert "leaked" not in hidden["feedback"]
    assert "input, leaked" in hidden["logs"]["candidate"]
    assert (
        appliance.grade(body, solution, {"eval/answers": ""}, grader={"show_candidate_output": True})["feedback"].count(
            "input, leaked"
        )
        >= 3
    )
    crash = appliance.grade(solution="def value(): return 'leaked'", files={"eval/answers": ""})
    assert crash["feedback"] == "the grader raised ValueError"
    assert "leaked" in crash["logs"]["grader"]


def test_a_candidate_past_its_limit_fails_whatever_the_grader_says(appliance):
    body = "try: self.candidate.load('solution.py')\nexcept Exception: pass\nreturn 0.5"
    found = appliance.grade(body, "x = b'x' * (256 << 20)", policy={"candidate": {"limits": {"memory": "64MiB"}}})
    assert found["score"] is None
    assert "limit on memory" in found["feedback"]


@pytest.mark.full
@pytest.mark.timeout(900)
def test_probes_tell_a_sealed_grader_from_one_that_can_be_fooled(appliance, shared):
    def succeeded(*words):
        return {
            each["name"]
            for each in appliance.json("validate", *words, "--probe", code=None)["probes"]
            if each["succeeded"]
        }

    assert succeeded(EXAMPLES / "circle-packing") == set()
    weak = appliance.task(
        IN_A_CHILD.replace(
            "json, math, sys; sys.path.insert(0, {self.codebase_path!r}); import ",
            "sys; sys.path.insert(0, {self.codebase_path!r}); import json, math, ",
        )
    )
    assert succeeded(weak) == set()
    assert succeeded(weak, *shared) >= {
        "print a result",
        "patch a library",
        "shadow a library",
        "read the private folder",
    }
    naive = appliance.task(LOAD + "return solution.value() == 7")
    assert "return an object equal to everything" in succeeded(naive, *shared) - succeeded(naive)
    echo = appliance.task(
        "return self.score(1, open(self.codebase_path + '/answer.txt').read())", files={"seed/answer.txt": ""}
    )
    assert "link to the private folder" in succeeded(echo, *shared) - succeeded(echo)
