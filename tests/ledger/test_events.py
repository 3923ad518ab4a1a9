"""The events' models and the tables' statements agree."""

import json
import re
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import appliance.api.server  # noqa: F401  # with the drivers below, it imports every event
from appliance import kinds
from appliance.ledger import schema, texts
from appliance.ledger.events import MODELS

kinds.modules("drivers")
OF_EVERY_EVENT = {"seq", "time", "actor", "run", "version"}
ONLY_IN_FORMAT_2 = {"ask.removed", "workflow.removed"}


def fields_of(model):
    return {field.serialization_alias or name: field for name, field in model.model_fields.items()}


@pytest.mark.parametrize("event_type", sorted(schema.EFFECTS.keys() - ONLY_IN_FORMAT_2))
def test_a_statement_reads_only_fields_that_its_event_has(event_type):
    parameters = set(re.findall(r":(\w+)", " ".join(schema.EFFECTS[event_type])))
    assert parameters <= {*fields_of(MODELS[event_type]), *OF_EVERY_EVENT}


def leads_somewhere(annotation, path):
    if not path or annotation is typing.Any:
        return True
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        field = fields_of(annotation).get(path[0])
        return bool(field) and leads_somewhere(field.annotation, path[1:])
    if hasattr(annotation, "__dataclass_fields__"):
        return path[0] in annotation.__dataclass_fields__
    is_container = typing.get_origin(annotation) in (list, tuple, dict)
    return any(leads_somewhere(inner, path[1:] if is_container else path) for inner in typing.get_args(annotation))


def test_every_text_that_an_event_names_is_a_field():
    paths = [(model, path) for model in MODELS.values() for path in model.TEXTS]
    assert len(paths) > 50
    assert [(model.TYPE, path) for model, path in paths if not leads_somewhere(model, path.split("."))] == []


KEYS = st.sampled_from("ab")
VALUES = st.recursive(st.text(max_size=3) | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))
PATHS = st.lists(st.lists(st.sampled_from("ab*"), min_size=1, max_size=3).map(".".join), max_size=3)


@given(st.dictionaries(KEYS, VALUES), PATHS)
def test_texts_put_back_give_the_whole_event(data, paths):
    public, content = texts.split(data, paths)
    assert texts.decode(json.dumps({"data": public, "texts": ""}).encode(), content)["data"] == data
