"""kill -9 at each step of an activation."""

import pytest

from appliance.errors import Failure
from tests.support.appliance import Appliance, eventually, write_files
from tests.support.swarm import Swarm

# Python runs this as it starts. While the file `armed` exists, the supervisor dies when it or a worker reaches one function.
TRAP = """\
import functools, os, pkgutil, sys, threading, time
is_worker = "appliance.workers" in sys.orig_argv[-1]
tripped = os.environ.get("TMPDIR", "") + "/tripped" if is_worker else os.environ.get("APPLIANCE_HOME", "") + "/scratch/tripped"
def die_with_a_worker():
    while not (os.path.exists({armed!r}) and os.path.exists(tripped)):
        time.sleep(0.02)
    os.kill(os.getpid(), 9)
if "start" in sys.orig_argv:
    threading.Thread(target=die_with_a_worker, daemon=True).start()
if "start" in sys.orig_argv or is_worker:
    owner, name = pkgutil.resolve_name({owner!r}), {name!r}
    original = getattr(owner, name)
    @functools.wraps(original)
    def trapped(*arguments, **keywords):
        if os.path.exists({armed!r}) and ({condition}):
            if is_worker:  # it may not signal the supervisor
                open(tripped, "w").close()
                time.sleep(60)
            os.kill(os.getpid(), 9)
        return original(*arguments, **keywords)
    setattr(owner, name, trapped)
"""
STAGED = "arguments[0].value(\"SELECT count(*) FROM forks WHERE status = 'approved'\") == 2"
STEPS = {
    "holding Main": ("appliance.swarms.scope:Scope", "held", True, False),
    "reapplying": ("appliance.swarms.workspaces:Workspaces", "reapply", True, False),
    "writing commits": ("appliance.repos.store:Store", "_flush", "arguments[1] is None", False),
    "countersigning": ("appliance.swarms.approval", "activation", True, False),
    "committing": ("appliance.ledger.writer:Ledger", "_sign_and_commit", STAGED, False),
    "taking effect": ("appliance.swarms.scope:Scope", "take_over", True, True),
    "starting the new Main": ("appliance.swarms.scope:Scope", "start", True, True),
}


@pytest.mark.parametrize(
    "step", [name if name == "committing" else pytest.param(name, marks=pytest.mark.full) for name in STEPS]
)
def test_it_leaves_the_old_revision_or_the_new_one_and_loses_no_mail(tmp_path, step):
    (owner, name, condition, is_new), armed = STEPS[step], tmp_path / "armed"
    trap = TRAP.format(owner=owner, name=name, condition=condition, armed=str(armed))
    with Appliance(
        tmp_path, env={"PYTHONPATH": str(write_files(tmp_path / "trap", {"sitecustomize.py": trap}))}
    ) as appliance:
        swarm = Swarm(appliance)
        fork = swarm.fork(swarm.propose(routes=[]))
        swarm.do("save of-fork 1", fork=fork)
        swarm.do("save of-main 2")
        appliance.cli("halt", swarm.id)
        swarm.post("cat of-*")
        before = swarm.main()

        armed.touch()
        with pytest.raises((Failure, OSError)):
            swarm.approve(fork)
        eventually(lambda: appliance.cli("status", code=None).returncode == 1)
        armed.unlink()
        appliance.start()

        assert len(swarm.get("revisions")) == 1 + is_new
        assert (swarm.main() == before) != is_new
        assert swarm.get("forks", fork)["status"] == ("approved" if is_new else "open")
        appliance.cli("release", swarm.id)
        swarm.settle()
        turns = swarm.events("agent.turn.recorded", scope="main")
        assert [swarm.printed(each["id"]) for each in turns] == ["", "1\n2\n" if is_new else "2\n"]
        if not is_new:
            assert swarm.approve(fork)["revision"]
