"""Researcher and Creator, from inside their sandboxes."""

import json

import pytest

from sandbox import trees
from tests.support.appliance import eventually, write_files
from tests.support.skills import OBEDIENT, ask, page, skill

CREATOR = ("--mode", "creator")
LOOK = """
ls /skills ~/.agents/skills/
grep -rh -e '-BODY' /skills /input /opt /work /tmp ~
coral skills search zymurgy
"""


@pytest.fixture(scope="module")
def digests(appliance):
    files = {}
    for role in ("operating", "meta", "shared"):
        files |= skill(f"m-{role}", "About zymurgy.", f"{role.upper()}-BODY", role=role)
    done = appliance.json("skills", "import", write_files(appliance.new_folder(), files))
    return {each["name"]: each["digest"] for each in done["skills"]}


def draft(appliance, name, check, *options, **metadata):
    script = f"mkdir -p /drafts/{name}/checks; cd /drafts/{name}\ncat > SKILL.md <<'E'\n{page(name, **metadata)}E\n"
    script += f"cat > checks/it.sh <<'E'\n{check}\nE\ncoral skills check; true"
    found = ask(appliance, script, *(options or CREATOR))
    return found, appliance.json("skills", "review", found["draft"])


def test_a_researcher_can_neither_read_a_meta_skill_nor_change_the_store(appliance, digests):
    before = trees.digest(appliance.home.skills)
    attempts = """
    for change in 'touch /skills/new' 'rm /skills/m-shared/SKILL.md' 'tee -a /skills/m-shared/SKILL.md' 'mkdir /drafts'; do
        echo x | $change 2>&1 | grep -cE 'Read-only file system|Permission denied'
    done | xargs echo refused
    PYTHONPATH=/opt/appliance python3 -c 'from appliance.turns.coral_cli import door; door.ask("POST", "draft")' 2>&1 | tail -1
    """
    found = ask(appliance, LOOK + attempts)
    said = found["answer"]
    assert "OPERATING-BODY" in said
    assert "SHARED-BODY" in said
    assert "/skills/m-operating/SKILL.md: About zymurgy." in said
    assert not any(mark in said for mark in ("META-BODY", "m-meta", "distilling-skills"))
    assert "refused 1 1 1 1" in said
    assert "does not serve POST '/coral/draft'" in said
    assert trees.digest(appliance.home.skills) == before
    assert found["draft"] is None

    [turn] = appliance.events("turn.started", run=found["id"])
    assert appliance.json("show", turn["data"]["sandbox"])["observed"]["mounts"]["/skills"].startswith("ro,")
    given = turn["data"]["skills"]
    assert given["m-operating"] == digests["m-operating"]
    assert "m-meta" not in given
    assert appliance.json("show", turn["data"]["selection"])["skills"] == given


def test_a_creator_has_meta_and_shared_skills(appliance, digests):
    said = ask(appliance, LOOK, *CREATOR)["answer"]
    assert all(mark in said for mark in ("META-BODY", "SHARED-BODY", "distilling-skills", "/skills/m-meta/SKILL.md"))
    assert "OPERATING-BODY" not in said
    assert "m-operating" not in said


def test_a_prompt_injects_only_skills_that_its_mode_can_see(appliance, digests):
    said = appliance.json("ask", "--command", "cat", "/skill:m-operating for two litres")["answer"]
    assert "OPERATING-BODY" in said
    assert "description:" not in said
    assert said.endswith("for two litres")
    assert "/skill:m-meta is not a skill" in appliance.cli("ask", "--command", "cat", "/skill:m-meta", code=2).stderr


@pytest.mark.full
def test_a_turn_keeps_the_skills_that_it_began_with(appliance):
    appliance.cli("skills", "import", write_files(appliance.new_folder(), skill("moving", "Old xylophones.")))
    script = "touch ~/ready; until test -e ~/go; do sleep 0.1; done; cat /skills/moving/SKILL.md; coral skills search xylophones"
    name = ask(appliance, script, "--detach")["id"]
    home = appliance.home.volumes / f"{name}.agent/agent"
    eventually((home / "ready").exists)
    appliance.cli(
        "skills", "import", write_files(appliance.new_folder(), skill("moving", "New xylophones.")), "--overwrite"
    )
    assert "New" in ask(appliance, "cat /skills/moving/SKILL.md")["answer"]
    (home / "go").touch()
    assert eventually(lambda: appliance.json("asks", "show", name)["answer"]).count("Old xylophones") == 2


def test_a_draft_goes_live_only_after_its_checks_pass_and_an_operator_approves(appliance):
    repo = write_files(appliance.new_folder(), {"fact": "42"})
    found, failing = draft(appliance, "learnt", "echo WRONG; grep 41 $SOURCE/fact", *CREATOR, "--repo", repo)
    assert failing["state"] == "failed"
    assert failing["logs"] == {"learnt/checks/it.sh": "WRONG\n"}
    assert "is failed" in appliance.cli("skills", "approve", failing["id"], code=1).stderr

    _, passing = draft(appliance, "learnt", "touch scratch; grep 42 $SOURCE/fact", "--resume", found["id"])
    assert passing["state"] == "ready"
    assert "+touch scratch" in passing["diff"]
    assert appliance.json("show", passing["checks"][0]["sandbox"])["role"] == "script"
    assert "is superseded" in appliance.cli("skills", "check", failing["id"], code=1).stderr
    appliance.cli("skills", "show", "learnt", code=2)

    appliance.cli("skills", "approve", passing["id"])
    [approval] = appliance.events("draft.approved", run=found["id"])
    shown = appliance.json("skills", "show", "learnt")
    assert approval["actor"].startswith("operator/")
    assert approval["data"]["skills"] == {"learnt": shown["digest"]}
    assert shown["paths"] == ["SKILL.md", "checks/it.sh"]


def test_a_draft_cannot_be_a_meta_skill_or_bring_in_a_file_of_the_host(appliance):
    canary = write_files(appliance.new_folder(), {"secret": "CANARY-TEXT"}) / "secret"
    script = f"cd /drafts; mkdir -p sly/checks; touch sly/checks/a.sh; ln -s {canary} sly/secret\ncat > sly/SKILL.md <<'E'\n{page('sly', role='meta')}E\ncoral skills check; true"
    found = ask(appliance, script, *CREATOR)
    review = appliance.json("skills", "review", found["draft"])
    assert review["state"] == "invalid"
    assert review["faults"] == found["answer"].splitlines()
    assert [fault.partition(":")[0] for fault in review["faults"]] == ["/drafts/sly/secret", "/drafts/sly/SKILL.md"]
    appliance.cli("skills", "approve", found["draft"], code=1)
    assert "CANARY-TEXT" not in json.dumps(review)


@pytest.mark.full
def test_a_rejected_draft_stays_so_and_a_check_can_be_repeated_under_another_policy(appliance, model):
    call = """python3 -c "import os, urllib.request as r; r.urlopen(os.environ['OPENAI_BASE_URL'] + '/chat/completions', b'{\\"model\\": \\"gpt-5\\", \\"messages\\": []}')" """
    _, needy = draft(appliance, "needy", call)
    assert needy["state"] == "failed"
    assert not model.seen
    policy = appliance.policy(script={"models": {"allow": ["gpt-5"]}})
    assert appliance.json("skills", "check", needy["id"], "--policy", policy)["state"] == "ready"
    appliance.cli("skills", "reject", needy["id"])
    assert "is rejected" in appliance.cli("skills", "approve", needy["id"], code=1).stderr


@pytest.mark.full
def test_the_router_can_be_switched_off(fresh):
    fresh.cli("skills", "import", write_files(fresh.new_folder(), skill("brewing", area="Food", family="Drink")))
    follow = "cd ~/.agents/skills/skill-router && cat SKILL.md areas/1-food.md areas/1-food/1-drink.md"
    assert "[brewing](/skills/brewing/SKILL.md)" in ask(fresh, follow)["answer"]
    fresh.cli("skills", "router", "disable")
    assert fresh.cli("ask", *OBEDIENT, "ls /skills").stdout == "brewing\n"


def test_an_approval_replaces_no_skill_that_changed_after_its_review(appliance):
    def import_version(body):
        files = skill("contested", body=body, role="operating")
        appliance.cli("skills", "import", write_files(appliance.new_folder(), files), "--overwrite")

    import_version("First.")
    found, review = draft(appliance, "contested", "true", role="operating")
    import_version("Second.")
    assert "since your review" in appliance.cli("skills", "approve", found["draft"], "--overwrite", code=1).stderr
    again = appliance.json("skills", "review", found["draft"])
    assert "since your review" in appliance.cli(*review["command"].split()[1:], code=1).stderr
    assert "no review was as of" in appliance.cli(*f"{review['command']}000".split()[1:], code=1).stderr
    assert "Second." in appliance.cli("skills", "show", "contested").stdout
    appliance.cli(*again["command"].split()[1:])
    assert "Second." not in appliance.cli("skills", "show", "contested").stdout


def test_a_purge_takes_the_files_of_a_draft_that_was_never_live(appliance):
    found, review = draft(appliance, "purged-draft", "true", role="operating")
    folder = appliance.home.skills / review["skills"][0]["digest"]
    assert folder.exists()
    appliance.cli("audit", "purge", found["id"])
    assert not folder.exists()
    assert "is purged" in appliance.cli("skills", "approve", found["draft"], code=1).stderr
