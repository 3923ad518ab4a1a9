"""Delivers each note to its owner when it is due. Periods that were missed while stopped fire once."""

import threading
import time
from datetime import datetime, timezone

import schedules


def fire(plugin, due):
    at = datetime.fromtimestamp(due["due"], timezone.utc).isoformat()
    fired = {"name": due["name"], "schedule": {"every": due["every"]}, "note": due["note"], "scheduledAt": at}
    data = {
        "to": [f"agent/{due['agent']}"],
        "content": [{"type": "schedule.fired", **fired}],
        "source": {"plugin": plugin.id, "externalRef": f"{due['agent']}/{due['name']}/{at}"},  # so it counts once
    }
    plugin.emit({"type": "communication.sent", "actor": f"plugin/{plugin.id}", "data": data})


def watch(plugin):
    database = schedules.connect(plugin.stateRoot)
    while True:
        now = time.time()
        for due in database.execute("SELECT * FROM schedules WHERE due <= ?", [now]).fetchall():
            try:
                fire(plugin, due)
            except Exception as refusal:  # its owner is gone, or has too much mail
                print(f"{due['agent']}/{due['name']}: {refusal}")
            following = now + due["seconds"] - (now - due["due"]) % due["seconds"]
            update = "UPDATE schedules SET due = ? WHERE agent = ? AND name = ? AND due = ?"
            database.execute(update, [following, due["agent"], due["name"], due["due"]])
        time.sleep(1)


def start(plugin):
    if plugin.mode == "live":
        threading.Thread(target=watch, args=[plugin], daemon=True).start()
