"""schemathesis drives every operation of a throwaway appliance that has real work in it.

Generated input never chooses a place. Fields that name one are replaced with our own folders and our own server, and
no other text keeps a slash.
"""

import json
import re
from contextlib import suppress
from random import Random
from urllib.parse import quote

import pytest
import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.errors import Unsatisfiable
from schemathesis import GenerationMode

from tests.api.document import BASE, Document, connect
from tests.support import scene, skills
from tests.support.appliance import Appliance, write_files
from tests.support.model import ModelServer
from tests.support.swarm import snapshot

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]

PARAMETER = r"(\w*)/\{(\w+)\}"
EXAMPLES = {GenerationMode.POSITIVE: 14, GenerationMode.NEGATIVE: 6}
NAMES_A_PLACE = re.compile("path|url|source|folder|dir$|file|policy|repo|image|host|port$")
AWKWARD = ["\ud800", "\x00", "..", "%", "[", "é" * 300, "9" * 30]
KINDS = {"runs": "run", "swarms": "swarm", "drafts": "draft", "asks": "ask", "workflows": "workflow", "turns": "turn"}
KINDS |= {"attempts": "attempt", "receipts": "attempt", "calls": "call", "sandboxes": "sandbox", "frames": "swarm"}


def kind_of(before, name, known):
    """Return what a path parameter names, given the segment before it."""
    if name != "name":
        return name
    return KINDS.get(before, before if before in known else "id")


class Fence:
    def __init__(self, appliance, model):
        empty, missing = str(appliance.new_folder()), str(appliance.folder / "missing")
        junk = write_files(appliance.new_folder(), {"task.yaml": b"\xff: [", "snapshot.json": "[]", "SKILL.md": "---"})
        odd = [empty, missing, str(junk), str(junk / "task.yaml"), f"{missing}\x00", f"{missing}{'x' * 300}"]
        repo = str(skills.commit(write_files(appliance.new_folder(), skills.skill("tea"))))
        self.choices = {
            "policy": [None] * 6 + ["strict", str(appliance.policy(**scene.SMALL)), *odd],
            "task": [str(appliance.scripted("try 1"))] * 3 + odd,
            "snapshot": [str(snapshot(appliance.new_folder()))] * 3 + odd,
            "source": [None, repo, f"{model.url}/none.git", *odd],
            **{name: [None] * 6 + [repo, *odd] for name in ("repo", "candidate")},
            "folders": [[each] for each in (repo, *odd)],
            **{
                name: [{}, {"planner": repo}, *({"planner": each} for each in odd)]
                for name in ("workspaces", "plugins")
            },
            "path": ["", "tea", "missing"],
            "url": [model.url, f"{model.url}/v1", "not an address"],
            "credential": [None, None, "missing"],
            "overrides": [[], [], ["run.stop.max_real_attempts=2"], ["nonsense"], ["policy.harness=["]],
            "port": [None, 0, -1],
            # Any other image or harness would be built, from the network.
            "image": ["base", "base", "missing"],
            "base": [None, "missing"],
            "rebuild": [False],
            "harness": [None, "command", "missing"],
            "command": ["cat"],
            "follow": [False],
        }
        self.known = {}

    def value(self, name, generated, random):
        if name in self.choices:
            return random.choice(self.choices[name])
        if isinstance(generated, dict):
            return {key: self.value(key, each, random) for key, each in generated.items()}
        if isinstance(generated, list):
            return [self.value(name, each, random) for each in generated]
        if isinstance(generated, str) and name in self.known and random.random() < 0.7:
            return random.choice(self.known[name])
        if isinstance(generated, str):
            return random.choice(AWKWARD) if random.random() < 0.1 else re.sub("(?i)/|%2f", "", generated)
        return generated

    def request(self, operation, case, random):
        def segment(found):
            before, name = found.groups()
            kind = kind_of(before, name, self.known)
            text = str(self.value("image" if before == "images" else kind, case.path_parameters.get(name, "x"), random))
            return f"{before}/{quote(text, safe='', errors='surrogatepass').replace('.', '_')}"

        path = re.sub(PARAMETER, segment, operation.path)
        query = self.value(None, dict(case.query or {}), random)
        body = case.body if isinstance(case.body, dict | list | str | int | float) else None
        if isinstance(body, dict):
            body = self.value(None, body, random)
            body |= {"command": "cat"} if path in ("/v1/asks", "/v1/workflows") else {}
            body |= {"policy": random.choice(self.choices["snapshot"])} if path == "/v1/doctor" else {}  # it takes long
        spelt = {key: str(each).encode(errors="surrogatepass") for key, each in query.items() if each is not None}
        return {"method": operation.method, "url": BASE + path, "params": spelt, "data": json.dumps(body)}


def populate(appliance, model):
    """What there is to name, by the parameter that names it."""
    appliance.add_providers(model)
    run = scene.play_run(appliance, model, agents=1)
    swarm, fork = scene.play_swarm(appliance)
    ask, draft = scene.play_skills(appliance)
    workflow = scene.play_workflow(appliance)
    kinds = {"attempt": "attempt.graded", "call": "call.ended", "turn": "turn.ended", "sandbox": "sandbox.started"}
    known = {name: [appliance.last(kind)["id"]] for name, kind in (kinds | {"questions": "question.asked"}).items()}
    known |= {
        "run": [run],
        "swarm": [swarm.name],
        "fork": [fork],
        "ask": [ask],
        "draft": [draft],
        "workflow": [workflow],
    }
    return known | {
        "id": [name for names in known.values() for name in names],
        "agent": ["agent-1"],
        "commit": ["HEAD", appliance.attempts(run)[0]["commit"]],
        "blob": [appliance.last("shared.published")["files"][0]["blob"]],
        "plugin": ["chat", "status"],
        "action": ["send", "set", "remove", "reset"],
        "resource": ["messages"],
        "providers": ["openai"],
        **{name: ["brewing"] for name in ("named", "skills")},
    }


def order(operation):
    """Reads, then changes, then what ends things, so that each finds as much as possible still there."""
    last = operation.path.rpartition("/")[2]
    ends = operation.method == "delete" or last in ("stop", "pause", "denial", "reject", "purge", "gc", "resume")
    return (
        operation.path == "/v1/stop",
        last == "halt",
        operation.method == "delete",
        last == "resume",
        ends,
        operation.method != "get",
    )


def fault_in(response):
    """A job answers 200, and gives its real status in its last line."""
    status = response.status_code
    if response.headers.get("content-type") == "application/x-ndjson" and response.content:
        status = json.loads(response.content.splitlines()[-1]).get("status", status)
    return status >= 500 and response.text[-300:]


def test_every_read_answers_as_the_document_says(tmp_path):
    with Appliance(tmp_path) as appliance, ModelServer() as model, connect(appliance) as session:
        document = Document(session)
        known = populate(appliance, model)
        appliance.cli("policy", "apply", "default")
        known |= {"id": known["call"], "work": known["run"], "scripts": known["workflow"]}
        required = {"run": known["run"][0], "q": "tea", "called": "copy"}

        def segment(found):
            before, name = found.groups()
            return f"{before}/{known[kind_of(before, name, known)][0]}"

        faults = {}
        for label, operation in document.operations.items():
            if operation.method == "GET":
                path = re.sub(PARAMETER, segment, operation.path)
                parameters = [each for each in operation.spec.get("parameters", ()) if each["in"] == "query"]
                query = {each["name"]: required[each["name"]] for each in parameters if each["required"]}
                response = session.get(BASE + path, params=query, timeout=120)
                faults[label] = document.mismatch(label, response) if response.ok else response.text
        assert {label: fault for label, fault in faults.items() if fault} == {}


def test_no_operation_answers_with_a_server_error_or_an_undocumented_shape(tmp_path):
    with Appliance(tmp_path) as appliance, ModelServer() as model, connect(appliance) as session:
        document = Document(session)
        fence = Fence(appliance, model)
        fields = {
            name
            for schema in document.request_models().values()
            for name, field in schema.get("properties", {}).items()
            if NAMES_A_PLACE.search(name) or '"path"' in json.dumps(field)
        }
        assert fields <= fence.choices.keys(), "a new field names a place; fence it in before it is fuzzed"

        fence.known, faults, answered = populate(appliance, model), {}, set()
        operations = sorted(
            (each.ok() for each in schemathesis.openapi.from_dict(document.whole).get_all_operations()), key=order
        )

        def drive(operation, mode, count):
            @settings(max_examples=count, phases=[Phase.generate])
            @given(operation.as_strategy(generation_mode=mode), st.integers(0, 1 << 32))
            def ask(case, seed):
                request = fence.request(operation, case, Random(seed))
                response = session.request(**request, timeout=120, allow_redirects=False)
                answered.update([operation.label] * (response.status_code < 400))
                mismatch = response.status_code == 200 and document.mismatch(operation.label, response)
                if fault := fault_in(response) or mismatch:
                    faults.setdefault((operation.label, fault), request)

            ask()

        for operation in operations[:-1]:
            drive(operation, GenerationMode.POSITIVE, EXAMPLES[GenerationMode.POSITIVE])
            with suppress(Unsatisfiable):  # it takes nothing that could be wrong
                drive(operation, GenerationMode.NEGATIVE, EXAMPLES[GenerationMode.NEGATIVE])
        drive(operations[-1], GenerationMode.POSITIVE, 1)

        assert not faults, "\n".join(
            f"{label}: {fault}\n  {request!a:.400}" for (label, fault), request in faults.items()
        )
        assert len(answered) > 0.8 * len(operations), sorted({each.label for each in operations} - answered)
