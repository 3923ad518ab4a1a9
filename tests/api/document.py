"""Reads a running appliance's OpenAPI document, and holds its answers to it."""

import json
from dataclasses import dataclass

import jsonschema
import requests
from docker.transport import UnixHTTPAdapter

BASE = "http://appliance"
JSON, LINES = "application/json", "application/x-ndjson"


def connect(appliance):
    """Return a session that can reach only this appliance's socket."""
    session = requests.Session()
    session.trust_env = False
    session.headers["content-type"] = JSON
    session.adapters.clear()
    session.mount(BASE, UnixHTTPAdapter(f"http+unix://{appliance.home.socket}"))
    return session


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    spec: dict

    @property
    def label(self):
        return f"{self.method} {self.path}"

    @property
    def body(self):
        """The schema of its JSON body, if it takes one."""
        return self.spec.get("requestBody", {}).get("content", {}).get(JSON, {}).get("schema")

    @property
    def answers(self):
        """The schema of a successful answer, by media type."""
        return {media: each.get("schema") for media, each in self.spec["responses"]["200"]["content"].items()}


class Document:
    def __init__(self, session):
        self.whole = session.get(f"{BASE}/openapi.json").json()
        self.models = self.whole["components"]["schemas"]
        self.operations = {
            f"{method.upper()} {path}": Operation(method.upper(), path, spec)
            for path, methods in self.whole["paths"].items()
            for method, spec in methods.items()
        }

    def models_in(self, schemas):
        """Return the models that these schemas refer to at any depth, by name."""
        found = {}
        unseen = list(schemas)
        while unseen:
            item = unseen.pop()
            if isinstance(item, list):
                unseen += item
            elif isinstance(item, dict):
                unseen += item.values()
                name = item.get("$ref", "").rpartition("/")[2]
                if name and name not in found:
                    found[name] = self.models[name]
                    unseen.append(found[name])
        return found

    def request_models(self):
        return self.models_in(operation.body for operation in self.operations.values())

    def mismatch(self, label, response):
        """Return how a successful answer differs from what the document says of it, or None."""
        answers = self.operations[label].answers
        media = response.headers["content-type"].partition(";")[0]
        if media not in answers:
            return f"it is {media}, and not {' or '.join(answers)}"
        if media not in (JSON, LINES):
            return None
        validator = jsonschema.Draft202012Validator(answers[media] | {"components": self.whole["components"]})
        for text in response.content.splitlines() if media == LINES else [response.content]:
            if error := jsonschema.exceptions.best_match(validator.iter_errors(json.loads(text))):
                return f"{error.json_path}: {error.message[:300]}"
        return None
