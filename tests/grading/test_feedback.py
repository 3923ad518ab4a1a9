"""While a task has hidden data, nothing that the candidate wrote reaches its agent."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graders.sealing.feedback import Filter

CODE = (
    b'INPUTS = ["inline"]; fail(f"wrong answer in case {n}: got {answer!r}"); score(f"{a} of {b} cases pass in {t}s")'
)


@pytest.mark.parametrize(
    ("said", "numbers", "feedback", "told"),
    [
        (b"3\0 of 10", b"", "3 of 10 cases pass in 12.25s", "3 of 10 cases pass in 12.25s"),
        (b"", b"7", "any words of the grader's: 7", "any words of the grader's: 7"),
        (b"a secret", b"", "wrong answer: got 'a secret'", "wrong answer: got '[hidden]'"),
        (b"inline", b"", "got INLINE", "got [hidden]"),
        (b"inl\0ine", b"", "got inline", "got [hidden]"),
        (b"\\ninline", b"", "got \\\\ninline", "got \\[hidden]"),
        (b"secret", b"", "got 736563726574a1", "got [hidden]"),
        (b"", b"918273", "case 2: got 918273", "case 2: got [hidden]"),
        (b"", b"115 101 99 114 101", "got [115, 101, 99, 114, 101]", "got [[hidden]]"),
        (b"", b"918273", "in 918273ms", "in [hidden]"),
        (b"", b"1", "got " + "12345" * 9, "got [hidden]"),
        (b"", b"", "got [True, None, true, null, False]", "got [[hidden]]"),
        (b"", b"67.004321 1e-07", "got 67.00, not 68.25; 6.70e+01", "got [hidden], not 68.25; [hidden]"),
        (b"67.004321", b"", "got 67.00", "got [hidden]"),
        (b"", b"Ellipsis", "got 1.25 of [67, 65, 78, 65, 82]", "got 1.25 of [[hidden]]"),
        (b"", b"7", "got 7 " * 13, "got 7 " * 12 + "got [hidden] "),
        (b"", b"", "got [[], [[]], [], [[]]]", "got[hidden]"),
        (b"\n\t\n\t\n", b"", "got '\\n\\t\\n\\t\\n'", "got '[hidden]'"),
        (b".-.. ..-.", b"", "got .-.. ..-.", "got[hidden]"),
        (None, b"", "3 cases pass in 1234s", "[hidden]"),
    ],
)
def test_the_filter(said, numbers, feedback, told):
    assert Filter(CODE, said, numbers)(feedback) == told


@given(st.lists(st.text("abcxyz019é", min_size=4), min_size=1), st.sampled_from([str, repr, ascii, str.upper]))
def test_no_word_of_the_candidates_gets_through(words, quote):
    said = " ".join(words)
    told = Filter(CODE + said.encode(), said.encode(), b"")(f"got {quote(said)}")
    assert not any(word in told.lower() for word in words)


SOLUTION = """
    import sys
    def solve(secret):
        print(secret); print(secret, file=sys.stderr)
        return {secret: [secret.encode()]}
    def fail(secret): raise type(secret, (ValueError,), {})(secret)
    if __name__ == "__main__":
        secret = input(); print(secret); print(secret, file=sys.stderr); open(sys.argv[1], "w").write(secret)
"""


def test_inputs_in_the_graders_own_code_reach_the_agent_by_no_road(appliance):
    body = """
        import shutil, tempfile
        secret, solution, out = "quokka", self.candidate.load("solution.py"), tempfile.mkdtemp() + "/out"
        done = self.candidate.run(["python3", "solution.py", out], input=secret, reveal=True)
        answer = solution.solve(secret)
        shutil.copy(out, self.eval_logs_dir / next(iter(answer)))
        try: solution.fail(secret)
        except ValueError as error:
            assert str(error) == secret == done.stderr.strip()
            return self.score(1, f"the verdict: {error!r} {answer} {done.stdout} {done.stderr}")
    """
    script = "echo >> solution.py; coral eval -m a; coral show $(git rev-parse HEAD) --logs"
    run, printed = appliance.first_turn(script, body=body, solution=SOLUTION)
    assert "the verdict" in printed
    assert "quokka" not in printed
    logs = appliance.ledger().blobs_of(appliance.attempts(run)[0]["id"])
    assert b"the verdict: quokka('quokka')" in logs["withheld"]
    assert b"quokka" in logs["candidate"]


def test_a_build_is_revealed_only_while_the_candidate_has_been_given_nothing(appliance):
    body = """
        before = self.candidate.run(["sh", "-c", "echo ear$((1))ly"], reveal=True)
        open(self.codebase_path + "/given", "w").write("quokka")
        after = self.candidate.run(["cat", "given"], reveal=True)
        return self.score(1, f"{before.stdout.strip()} then {after.stdout}")
    """
    assert appliance.grade(body)["feedback"] == "eval: ear1ly then [hidden]"


def test_a_candidate_that_was_given_nothing_keeps_its_words(appliance):
    found = appliance.grade(solution="def value(): raise ValueError('its own words')")
    assert found["feedback"] == "the candidate raised ValueError: its own words"
    assert "withheld" not in found["logs"]
