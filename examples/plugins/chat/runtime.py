"""Chat between a person and the swarm."""

import json
from html import escape
from types import SimpleNamespace

import history

USER = "external/user/local"
LINE = '<p style="white-space: pre-wrap"><b>{}</b><br>{}</p>'
FORM = '<form method="post" action="send"><input name="text" size="60" required> <button>Send</button></form>'


def start(plugin):
    def render():
        lines = (
            LINE.format("You" if each["direction"] == "in" else "Swarm", escape(each["text"]))
            for each in history.recent(plugin.stateRoot)
        )
        return "".join(lines) + FORM

    def read(resource, _query):
        if resource != "messages":
            raise ValueError(f"there is no {resource}")
        return {"contentType": "application/json", "body": json.dumps(history.recent(plugin.stateRoot))}

    def handle(action, form):
        if action != "send" or not form.get("text", "").strip():
            raise ValueError("the one action is `send`, with a text")
        message = history.new("in", form["text"], form.get("conversationId", "main"))
        data = {
            "conversationId": message["conversationId"],
            "content": [{"type": "text", "text": message["text"]}],
            "source": {"plugin": plugin.id, "externalRef": message["id"]},
        }
        kept = history.keep(plugin.stateRoot, message)
        try:
            plugin.emit({"type": "communication.sent", "actor": USER, "data": data})
        except Exception:
            kept.unlink()
            raise

    return SimpleNamespace(view=SimpleNamespace(title="Chat", render=render, read=read, handle=handle))
