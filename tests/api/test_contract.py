"""Every operation names its response, and refuses what it does not know before it does anything."""

import re
from types import SimpleNamespace

import pytest

from tests.api.document import BASE, JSON, LINES, Document, connect
from tests.support.appliance import Appliance
from tests.support.swarm import Swarm

# What is free-form by nature. Add to these only for data whose shape the appliance does not decide.
FREE_IN_RESPONSES = {
    *("RecordedEvent.data", "SwarmEvent.data", "ForkReview.statement", "WorkflowDetails.result"),
    *("PluginResource", "Prose", "PolicyChange.before", "PolicyChange.after", "Member.options", "Message.content"),
    *(f"{name}.{field}" for name in ("SandboxRecord", "MeasuredSandbox", "SandboxView") for field in ("observed", "ending")),
    "SandboxView.envelope",
    "Package",  # a policy writes one as text or as a mapping
}  # fmt: skip
FREE_IN_REQUESTS = {"JsonValue", "Approval.statement", "Proposing.proposal", "HeartbeatChange.settings"}
# Dataclasses, which have no other fields to drop, and what holds the keys of a plugin's own.
OPEN_RESPONSES = {"Garbage", "Report", "Line", "Message"}
PLUGIN_FORM = "POST /v1/swarms/{name}/plugins/{plugin}/view/{action}"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("contract")) as appliance, connect(appliance) as session:
        swarm = Swarm(appliance)
        swarm.cli("stop")

        def send(operation, **options):
            """A swarm is looked up before its request is read, so every name is that of a real one."""
            path = re.sub(r"\{\w+\}", swarm.name, operation.path)
            return session.request(operation.method, BASE + path, timeout=30, **options)

        yield SimpleNamespace(appliance=appliance, session=session, document=Document(session), send=send)


def is_named(schema):
    if "anyOf" in schema:
        return all(is_named(each) for each in schema["anyOf"] if each != {"type": "null"})
    return is_named(schema["items"]) if schema.get("type") == "array" else "$ref" in schema


def is_free(schema):
    """Return whether any JSON is allowed somewhere within a schema, without following references."""
    if schema is True or not schema.keys() & {"type", "$ref", "anyOf", "const", "enum"}:
        return True
    inner = [*schema.get("anyOf", ()), *(schema[key] for key in ("items", "additionalProperties") if key in schema)]
    return any(is_free(each) for each in inner if each is not False)


def own_name(name):
    """FastAPI puts the module in a name that two models share, and the direction in one that has two schemas."""
    return name.rpartition("__")[2].partition("-")[0]


def free_places(models):
    found = set()
    for name, model in models.items():
        if "properties" in model:
            found |= {f"{own_name(name)}.{key}" for key, field in model["properties"].items() if is_free(field)}
        elif is_free(model):
            found.add(own_name(name))
    return found


def open_models(models):
    return {
        own_name(name)
        for name, model in models.items()
        if "properties" in model and model.get("additionalProperties") is not False
    }


def accepted(api, operations, expected, **options):
    """Send a request to each operation, and return the answers that are not a 400 with the expected text."""
    assert len(operations) > 20
    before = len(api.appliance.events())
    answers = {operation.label: api.send(operation, **options) for operation in operations}
    assert {event["type"] for event in api.appliance.events()[before:]} <= {"change.requested"}
    return {
        label: (answer.status_code, answer.text[:200])
        for label, answer in answers.items()
        if answer.status_code != 400 or expected not in answer.text
    }


def test_every_operation_names_its_response(api):
    unnamed = [
        operation.label
        for operation in api.document.operations.values()
        for media, schema in operation.answers.items()
        if media in (JSON, LINES) and not is_named(schema)
    ]
    assert unnamed == []
    assert all(operation.answers for operation in api.document.operations.values())


def test_responses_are_free_form_only_where_the_data_is(api):
    models = api.document.models_in(operation.answers for operation in api.document.operations.values())
    assert free_places(models) == FREE_IN_RESPONSES
    assert open_models(models) == OPEN_RESPONSES


def test_request_models_forbid_unknown_fields_at_every_depth(api):
    models = api.document.request_models()
    assert open_models(models) == set()
    assert free_places(models) == FREE_IN_REQUESTS
    unnamed = [each.label for each in api.document.operations.values() if each.body and not is_named(each.body)]
    assert unnamed == [PLUGIN_FORM]


def test_every_operation_refuses_an_unknown_field(api):
    operations = [
        each
        for each in api.document.operations.values()
        if (each.body or "requestBody" not in each.spec) and each.label != PLUGIN_FORM
    ]
    assert accepted(api, operations, "polcy: unknown field", json={"polcy": "strict"}) == {}


def test_every_operation_refuses_an_unknown_query_parameter(api):
    operations = api.document.operations.values()
    passed_on = [each.label for each in operations if each.spec.get("x-any-query")]
    assert passed_on == ["GET /v1/swarms/{name}/plugins/{plugin}/view/{resource}", "GET /v1/ui/frames/{name}/{plugin}"]
    others = [each for each in operations if each.label not in passed_on]
    assert accepted(api, others, "polcy: unknown query parameter", params={"polcy": "strict"}) == {}


@pytest.mark.parametrize(
    ("target", "body", "message"),
    [
        ("POST exec", {"argv": ["true"], "polcy": "strict"}, "polcy: unknown field; did you mean `policy`?"),
        ("POST asks/none/resume", {"promt": "x"}, "promt: unknown field; did you mean `prompt`?"),
        ("POST swarms/none/resume", {"policy": "strict"}, "policy: unknown field; this operation takes none"),
        (
            "POST workflows",
            {"script": "pass", "limits": {"token": 1}},
            "limits.token: unknown field; did you mean `tokens`?",
        ),
        ("POST providers", {"kye": "hunter2"}, "kye: unknown field; did you mean `key`?; provider: Field required"),
        ("GET calls?modle=x", None, "modle: unknown query parameter; did you mean `model`?"),
        ("GET events?kind=x", None, "kind: unknown query parameter; expected one of run, type, after, follow"),
        ("POST runs/none/stop", ["now"], "this operation takes no body"),
    ],
)
def test_a_refusal_names_the_field_and_suggests_another(api, target, body, message):
    method, path = target.split()
    answer = api.session.request(method, f"{BASE}/v1/{path}", json=body)
    assert (answer.status_code, answer.json()) == (400, {"error": message})


@pytest.mark.parametrize("body", ["", "{}", "null"])
def test_an_empty_body_is_accepted_where_none_is_taken(api, body):
    answer = api.session.delete(f"{BASE}/v1/exec/spares", data=body)
    assert (answer.status_code, answer.text) == (200, "null")
