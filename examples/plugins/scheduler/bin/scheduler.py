import argparse
import json
import os
import re
import sys
import time

import schedules

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

parser = argparse.ArgumentParser(prog="scheduler", description="Your recurring notes.")
verbs = parser.add_subparsers(dest="verb", required=True)
for verb, flags in {"set": ("--name", "--every", "--note"), "remove": ("--name",), "list": ()}.items():
    each = verbs.add_parser(verb)
    for flag in flags:
        each.add_argument(flag, required=True)
options, agent = parser.parse_args(), os.environ["CORAL_AGENT_ID"]
database = schedules.connect(os.environ["CORAL_PLUGIN_STATE"])

if options.verb == "set":
    if not (period := re.fullmatch(r"([1-9][0-9]{0,5})([smhd])", options.every)):
        sys.exit("scheduler: write --every as 30s, 10m, 6h or 1d")
    if len(options.name) > 64 or len(options.note) > 10_000:
        sys.exit("scheduler: a name has at most 64 characters, and a note 10,000")
    seconds = int(period[1]) * UNITS[period[2]]
    row = agent, options.name, options.every, seconds, options.note, time.time() + seconds
    database.execute("REPLACE INTO schedules VALUES (?, ?, ?, ?, ?, ?)", row)
elif options.verb == "remove":
    removed = database.execute("DELETE FROM schedules WHERE agent = ? AND name = ?", [agent, options.name]).rowcount
    if not removed:
        sys.exit(f"scheduler: you have no schedule {options.name}")
print(
    json.dumps(
        [dict(row) for row in database.execute("SELECT name, every, note FROM schedules WHERE agent = ?", [agent])]
    )
)
