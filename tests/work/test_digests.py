"""Under `bodies: digests`, what agents print stays out of the ledger, and work still gets its answers."""

from tests.support.skills import ask, workflow
from tests.work.test_lifecycle import files_with

PRINT = "printf 'canary-%s' out; printf 'canary-%s' err >&2"


def test_output_is_neither_kept_nor_exported(fresh):
    fresh.cli("policy", "apply", fresh.policy(bodies="digests"))
    assert ask(fresh, PRINT)["answer"] == "canary-out"
    assert ask(fresh, f"{PRINT}; exit 1", code=1)["state"] == "failed"
    done = workflow(fresh, f"result = agent({PRINT!r}); print(result)")
    assert done["result"] == "canary-out"
    assert fresh.json("workflow", "resume", done["id"])["result"] == "canary-out"
    assert len(fresh.events("child.started")) == 1
    fresh.first_turn(PRINT)

    fresh.cli("audit", "export", export := fresh.new_folder(), "--bodies")
    assert fresh.json("audit", "verify", export)["ok"]
    assert not files_with(export, "canary-")
    assert not fresh.ledger().value("SELECT count(*) FROM chunks")
    assert not files_with(fresh.home.ledger, "canary-out")
    assert not files_with(fresh.home.ledger, "canary-err")
    assert set(fresh.events("turn.ended")[0]["digests"]) == {"stdout", "stderr"}
