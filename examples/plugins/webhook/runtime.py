"""Turns authenticated HTTP posts into messages. With no WEBHOOK_SECRET it accepts none.

A sender gives `Authorization: Bearer SECRET`, or signs the body as GitHub does, in `X-Hub-Signature-256`.
"""

import hashlib
import hmac
import json
from base64 import b64decode
from collections import deque
from datetime import datetime, timezone
from pathlib import Path
from types import SimpleNamespace


def start(plugin):
    secret, recent = plugin.env.get("WEBHOOK_SECRET", "").encode(), deque(maxlen=20)

    def receive(hook):
        body, headers = b64decode(hook["body"]), hook["headers"]

        def shows(name, proof):
            return hmac.compare_digest(headers.get(name, "").encode(errors="replace"), proof)

        signature = b"sha256=" + hmac.new(secret, body, "sha256").hexdigest().encode()
        is_signed = shows("x-hub-signature-256", signature)
        if not secret or not (is_signed or shows("authorization", b"Bearer " + secret)):
            return 401
        # Headers are not signed, so a signed body counts once, whoever posts it again.
        once = hashlib.sha256(body).hexdigest() if is_signed else headers.get("idempotency-key")
        content = {"type": "text", "text": body.decode(errors="replace"), "event": headers.get("x-github-event")}
        data = {"content": [content], "source": {"plugin": plugin.id, "externalRef": once}}
        plugin.emit({"type": "communication.sent", "actor": "external/webhook", "data": data})
        recent.append({"at": datetime.now(timezone.utc).isoformat(timespec="seconds"), "bytes": len(body)})
        Path(plugin.stateRoot, "recent.json").write_text(json.dumps(list(recent)))
        return 202

    return SimpleNamespace(receive=receive)
