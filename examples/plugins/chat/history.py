"""The conversation, as one file for each message, so that the runtime and the command never write the same one."""

import json
import time
import uuid
from datetime import datetime, timezone
from pathlib import Path

SHOWN = 200


def new(direction, text, conversation):
    name, now = f"{time.time_ns()}-{uuid.uuid4().hex[:8]}", datetime.now(timezone.utc).isoformat(timespec="seconds")
    return {"id": name, "direction": direction, "conversationId": conversation, "text": text, "at": now}


def keep(state, message):
    draft = Path(state, f"{message['id']}.draft")
    draft.write_text(json.dumps(message))
    return draft.replace(draft.with_suffix(".json"))


def recent(state):
    return [json.loads(path.read_text()) for path in sorted(Path(state).glob("*.json"))[-SHOWN:]]
