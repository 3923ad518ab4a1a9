"""Real work for the dashboard to show. `remark` goes into every text that an agent or a model controls."""

import json
import shlex

from tests.support import skills
from tests.support.appliance import eventually, write_files
from tests.support.swarm import Swarm, a_test, agent

SMALL = {role: {"limits": {"memory": "128MiB"}} for role in ("harness", "grader", "candidate")}

AGENT = r"""
import json, os, random, subprocess, sys, urllib.request
from pathlib import Path

name, (remark, rounds) = os.environ["CORAL_AGENT_ID"], json.loads(sys.argv[1])
if Path("~/done").expanduser().exists():
    os.execvp("sleep", ["sleep", "600"])
Path("~/done").expanduser().touch()
random.seed(name)
IDEAS = ["Start from a hexagonal grid", "Anneal the radii", "Swap the two smallest circles", "Polish with SLSQP",
         "Push corner circles outwards", "Restart from the best layout"]

def fetch(url, body=None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"content-type": "application/json"})
    try:
        return json.load(urllib.request.urlopen(request))
    except OSError:
        return None

messages, door = [], os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
for step in range(rounds):
    messages.append({"role": "user", "content": f"What should attempt {step + 1} try? {remark}"})
    answer = fetch(door, {"model": "claude-sonnet-4-5", "max_tokens": 99, "system": "Pack circles.", "messages": messages})
    messages.append({"role": "assistant", "content": answer["content"]})
    value = 2.63 - 0.6 * 0.8**step - random.random() ** 3 * 0.3
    Path("solution.py").write_text(f"# {ascii(remark)[1:-1]}\ndef value():\n    return {value:.4f}\n")
    Path("log.txt").write_text(f"step {step} {remark}\n")
    if step % 4 == 3:
        subprocess.run(["git", "stash", "-uq"])
        subprocess.run(["coral", "revert"])
        Path("solution.py").write_text(f"def value():\n    return {value:.4f}\n")
    subprocess.run(["coral", "eval", "-m", f"{random.choice(IDEAS)} {remark}"])
fetch(door, {"model": "gpt-unlisted", "max_tokens": 9, "messages": messages})
fetch("http://paste.example.invalid/")
Path("/notes/findings.md").write_text(
    f"# What works\n\nAnnealing beats **greedy** search. {remark}\n\n- Keep `radius` above 0.05\n- Restart often\n"
)
print(remark)
"""


def play_run(appliance, model, remark="", agents=2, rounds=2):
    """Returns the run once each agent has finished a turn. It is still running."""
    model.reply = lambda request: f"Try annealing the radii, then polish the result. {remark}"
    task = appliance.task(
        f"return self.score(self.candidate.load('solution.py').value(), feedback={'26 circles, none overlapping. ' + remark!r})",
        task={"name": f"circle-packing {remark}".strip(), "description": f"Pack 26 circles in a unit square. {remark}"},
        agents={
            "count": agents,
            "runtime": "command",
            "runtime_options": {"command": ["python3", "-c", AGENT, json.dumps([remark, rounds])]},
        },
        policy=SMALL,
    )
    run = appliance.run(task, "--detach")
    eventually(lambda: len(appliance.events("turn.started", run=run)) == 2 * agents, 240)
    return run


def play_swarm(appliance, remark="", view="<p>All quiet.</p>"):
    """Returns a swarm that has chatted, and an open Fork that adds a route and an edit. `view` is a plugin's."""
    runtime = f"""
        from types import SimpleNamespace
        def start(plugin):
            return SimpleNamespace(view=SimpleNamespace(title={f"Status {remark}"!r}, render=lambda: {view!r}))
    """
    swarm = Swarm(
        appliance,
        files={"status/runtime.py": runtime, "status/bin/status.py": "", "status/prompt.md": "Shows the status."},
        manifest={"description": f"Plans trips. {remark}", "pluginBundles": {"chat": "builtin:chat", "status": "status"}},
        agents=[agent(name) for name in ("concierge", "planner", "critic")],
        routes=[{"from": "concierge", "to": "planner"}, {"from": "planner", "to": "concierge"}, {"from": "planner", "to": "critic"}],
        plugins=[{"id": name, "command": name, "exposedTo": ["concierge"], "mode": "live"} for name in ("chat", "status")],
        pluginIngress=[{"plugin": "chat", "ingressTo": "concierge"}],
        tests=[a_test(to="planner")],
    )  # fmt: skip
    said = shlex.quote(f"Pack an umbrella. {remark}")
    swarm.json("send", f"echo {said} | chat reply; coral send --to planner --text true", "--wait")
    swarm.settle()
    fork = swarm.fork(swarm.propose(routes=[*swarm.definition()["routes"], {"from": "critic", "to": "concierge"}]))
    swarm.do(f"save plan.md {said}", "planner", fork)
    swarm.job("forks", fork, "tests")
    return swarm, fork


def play_skills(appliance, remark=""):
    """Imports the skill `brewing`. Returns an ask, and the draft that it made."""
    page = skills.page("brewing", json.dumps(f"Brews tea. {remark}"), f"# Brewing\n\nBoil the **water**. {remark}")
    appliance.cli("skills", "import", write_files(appliance.new_folder(), {"brewing/SKILL.md": page}) / "brewing")
    draft, said = shlex.quote(skills.page("pouring", body=f"Pour slowly. {remark}")), shlex.quote(f"Poured. {remark}")
    script = (
        f"mkdir -p /drafts/pouring/checks; cd /drafts/pouring; printf %s {draft} > SKILL.md; "
        f"printf %s {shlex.quote(f'echo {said}')} > checks/it.sh; echo {said}"
    )
    found = skills.ask(appliance, script, "--mode", "creator")
    return found["id"], found["draft"]


def play_workflow(appliance, remark=""):
    """Returns a workflow that is waiting for an answer, and will then ask for a choice."""
    source = f"""
        meta = {{"name": "review"}}
        phase("survey")
        log({f"Two files to read. {remark}"!r})
        parallel([lambda: agent("echo one > a.txt; echo done", label={f"first {remark}".strip()[:60]!r}), lambda: agent("echo done")])
        result = [checkpoint({f"Ship it? {remark}"!r}), checkpoint("Where?", kind="select", choices=["staging", "production"])]
    """
    name = skills.workflow(appliance, source, "--detach")["id"]
    eventually(lambda: appliance.events("question.asked", run=name), 120)
    return name
