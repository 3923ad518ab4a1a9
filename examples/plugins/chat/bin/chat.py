import argparse
import os
import sys

import history

parser = argparse.ArgumentParser(prog="chat", description="Answer the user. The text comes on stdin.")
parser.add_argument("verb", choices=["reply"])
parser.add_argument("--conversation", default="main")
for flag in ("--to", "--caused-by"):  # as agents written for Coral's chat give them
    parser.add_argument(flag, help=argparse.SUPPRESS)
options = parser.parse_args()

if not (text := sys.stdin.read().strip()):
    sys.exit("chat: give the reply on stdin")
history.keep(os.environ["CORAL_PLUGIN_STATE"], history.new("out", text, options.conversation))
print("Sent." if os.environ["CORAL_PLUGIN_MODE"] == "live" else "Kept, but this is a trial: nobody will read it.")
