"""The admission queue, with no sandboxes."""

import asyncio
from contextlib import ExitStack

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from appliance.launch import queue as queue_module
from appliance.launch.memory import Claim
from appliance.launch.queue import AdmissionQueue
from sandbox.errors import LaunchRefused

AGENT = Claim(20, "seat", {"grading": 40})
GRADER = Claim(40, "grading")
SCRIPT = Claim(5, keeps={"children": 20}, lasting=True)
CHILD = Claim(20, "children")


class Launch:
    def __init__(self, queue, work, claim):
        self.work, self.claim, self._stack = work, claim, ExitStack()
        self.ticket = self._stack.enter_context(queue.enter(work, f"{work}/agent", "harness", claim))

    @property
    def runs(self):
        return self.ticket.admitted.done()

    def end(self):
        self._stack.close()


class Host:
    def __init__(self, has_memory=lambda: True):
        self.queue, self._all = AdmissionQueue(100, has_memory), []

    def launch(self, work, claim):
        self._all.append(Launch(self.queue, work, claim))
        return self._all[-1]


async def test_room_for_grading_is_held_against_all_other_work():
    host = Host()
    host.launch("run", AGENT)
    others = [host.launch(f"exec-{number}", Claim(20)) for number in range(4)]
    assert [each.runs for each in others] == [True, True, False, False]
    assert host.launch("run", GRADER).runs


async def test_runs_share_one_room_for_grading_and_take_turns_in_it():
    host = Host()
    assert all(host.launch(run, AGENT).runs for run in ("a", "b", "b"))
    first, second = host.launch("a", GRADER), host.launch("a", GRADER)
    other = host.launch("b", GRADER)
    first.end()
    assert (other.runs, second.runs) == (True, False)


async def test_work_that_asks_for_much_does_not_keep_a_newcomer_waiting():
    host = Host()
    crowd = [host.launch("crowd", Claim(50)) for _ in range(60)]
    quiet = host.launch("quiet", Claim(50))
    assert host.queue.describe(quiet.ticket).place == 1
    crowd[0].end()
    assert quiet.runs


async def test_small_launches_do_not_keep_a_large_one_waiting_for_ever():
    host = Host()
    small = host.launch("a", Claim(10))
    large, later = host.launch("b", Claim(95)), host.launch("c", Claim(10))
    assert not later.runs
    assert "another's turn" in host.queue.describe(later.ticket).reason
    small.end()
    assert large.runs


async def test_scripts_cannot_take_what_a_run_needs_between_its_turns():
    host = Host()
    with host.queue.keep("run", {"seat": 20, "grading": 40}):
        scripts = [host.launch(f"workflow-{number}", SCRIPT) for number in range(10)]
        assert sum(each.runs for each in scripts) == 8
        assert host.launch("run", AGENT).runs
        assert host.launch("run", GRADER).runs
        waiting = host.queue.describe(scripts[-1].ticket)
        assert (waiting.place, waiting.stuck) == (2, True)
        assert "until other work ends: run, workflow-0" in waiting.reason


async def test_an_idle_room_is_lent_only_to_work_that_could_not_start_without_it():
    host = Host()
    host.launch("workflow", SCRIPT)
    hogs = [host.launch(f"exec-{number}", Claim(30)) for number in range(3)]
    assert not hogs[2].runs
    child = host.launch("workflow", CHILD)
    assert child.runs
    for each in (*hogs, child):
        each.end()
    assert host.launch("large", Claim(95)).runs


async def test_what_cannot_start_until_other_work_ends_holds_nobody_up():
    host = Host()
    host.launch("swarm", Claim(30, lasting=True))
    assert not host.launch("large", Claim(80)).runs
    assert host.launch("small", Claim(10)).runs


async def test_what_can_never_fit_is_refused():
    with pytest.raises(LaunchRefused, match=r"lower limits\.memory"):
        Host().launch("run", Claim(61, keeps={"grading": 40}))


async def test_a_halt_ends_the_wait():
    host = Host()
    host.launch("a", Claim(100))
    halted, other = host.launch("b", Claim(1)), host.launch("c", Claim(1))
    host.queue.reject(lambda ticket: ticket.work == "b", KeyError())
    assert isinstance(halted.ticket.admitted.exception(), KeyError)
    assert [each.work for each in host.queue.waiting()] == [other.work]


async def test_a_claim_grows_only_if_there_is_room():
    host = Host()
    agent = host.launch("run", AGENT)
    host.launch("other", Claim(30))
    assert host.queue.amend(agent.ticket, Claim(20, "seat", {"grading": 50}))
    assert not host.queue.amend(agent.ticket, Claim(20, "seat", {"grading": 51}))
    assert host.queue.promised == 100


async def test_launches_wait_while_other_programs_have_the_memory(monkeypatch):
    monkeypatch.setattr(queue_module, "RECHECK_SECONDS", 0.01)
    is_short = True
    host = Host(lambda: not is_short)
    launch = host.launch("a", Claim(1))
    assert "other programs" in host.queue.describe(launch.ticket).reason
    is_short = False
    await asyncio.wait_for(launch.ticket.admitted, 5)


SIZES = st.integers(1, 50)
WORK = st.tuples(st.sampled_from(["run", "workflow", "exec", "validate"]), SIZES, SIZES, st.integers(1, 4))


@settings(max_examples=100)
@given(st.lists(WORK, min_size=1, max_size=8), st.randoms(use_true_random=False))
def test_any_mix_of_work_finishes_in_any_order_and_never_overfills_the_host(mix, chance):
    """Each piece of work is a generator that yields whenever it could be held up."""

    def sandbox(host, running, work, claim, body=()):
        launch = host.launch(work, claim)
        while not launch.runs:
            yield False
        running.append(claim)
        yield True
        yield from body
        running.remove(claim)
        launch.end()
        yield True

    def together(parts):
        parts = list(parts)
        while parts:
            chance.shuffle(parts)
            moved = False
            for part in list(parts):
                step = next(part, None)
                if step is None:
                    parts.remove(part)
                if moved := step is not False:
                    break
            yield moved

    def work(host, running, name, kind, own, other, count):
        def launch(claim, body=()):
            return sandbox(host, running, name, claim, body)

        yield True
        if kind == "run":
            with host.queue.keep(name, {name: own, "grading": other}):
                agent, grader = Claim(own, name, {"grading": other}), Claim(other, "grading")
                yield from together(launch(agent, launch(grader)) for _ in range(count))
        elif kind == "workflow":
            children = together(launch(Claim(other, "children")) for _ in range(count))
            yield from launch(Claim(own, keeps={"children": other}, lasting=True), children)
        else:
            yield from launch(Claim(own + other, "grading" if kind == "validate" else None))

    async def play():
        host, running = Host(), []
        for moved in together(work(host, running, f"work-{at}", *each) for at, each in enumerate(mix)):
            assert moved, host.queue.waiting()
            assert sum(claim.memory for claim in running) <= 100
        assert (len(host.queue), host.queue.promised) == (0, 0)

    asyncio.run(play())
