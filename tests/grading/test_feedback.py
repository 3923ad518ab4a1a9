"""While a task has hidden data, nothing that the candidate wrote reaches its agent."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graders.sealing.feedback import Redactor

CODE = """
INPUTS = ["inline"]
fail(f"wrong answer in case {n}: got {answer!r}")
score(f"{a} of {b} cases pass in {t}s | error %.4f" % error)
"""


@pytest.mark.parametrize(
    ("said", "feedback", "told"),
    [
        ("software", "3 of 10 cases pass in 1.25s | error 0.1235", "3 of 10 cases pass in 1.25s | error 0.1235"),
        ("", "s | error 0.5678", "s | error [hidden]"),
        ("a secret", "wrong answer in case 2: got 'a secret'", "wrong answer in case 2: got [hidden]"),
        ("INLINE", ": got inline", ": got [hidden]"),
        ("inl\0ine", ": got inline", ": got [hidden]"),
        ("", ": got roof", ": got [hidden]"),
        ("secret", ": got 736563726574a1", ": got [hidden]"),
        ("", ": got 0.0125", ": got 0.0125"),
        ("", ": got 0001", ": got [hidden]"),
        ("", ": got 918273", ": got [hidden]"),
        ("", ": got [115, 101, 99]", ": got [hidden]"),
        ("", ": got [True, None]", ": got [hidden]"),
        ("", ": got 7" * 13, ": got 7" * 12 + ": got [hidden]"),
        ("", ": got [[], [[]]]", ": got [hidden]"),
        (".-.. ..-.", ": got .-.. ..-.", ": got [hidden]"),
    ],
)
def test_only_the_graders_wording_is_shown(said, feedback, told):
    assert Redactor(CODE, said, 0.12346)(feedback) == told


@given(st.lists(st.text("abcyz019é", min_size=4), min_size=1), st.sampled_from([str, repr, ascii, str.upper]))
def test_no_word_of_the_candidates_gets_through(words, quote):
    said = " ".join(words)
    told = Redactor(CODE + repr(words), said, None)(f": got {quote(said)}")
    assert told.startswith(": got ")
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


def test_exit_codes_are_answers_too(appliance):
    body = """
        codes = [self.candidate.run(["sh", "-c", f"exit {ord(letter)}"]).returncode for letter in "key"]
        return self.score(1, f"the codes: {codes}")
    """
    assert appliance.grade(body)["feedback"] == "eval: the codes: [hidden]"


def test_no_phrase_is_shown_once_the_candidate_has_said_more_than_is_remembered(appliance):
    body = "return self.score(1, self.candidate.load('solution.py').echo('quokka')[1])"
    assert "quokka" not in appliance.grade(body, "def echo(word): return 'x' * (16 << 20), word")["feedback"]


def test_a_candidate_that_was_given_nothing_keeps_its_words(appliance):
    found = appliance.grade(solution="def value(): raise ValueError('its own words')")
    assert found["feedback"] == "the candidate raised ValueError: its own words"
    assert "withheld" not in found["logs"]
