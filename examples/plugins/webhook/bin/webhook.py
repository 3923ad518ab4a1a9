import argparse
import os
from pathlib import Path

parser = argparse.ArgumentParser(prog="webhook", description="List the last deliveries.")
parser.add_argument("verb", choices=["recent"])
parser.parse_args()

recent = Path(os.environ["CORAL_PLUGIN_STATE"], "recent.json")
print(recent.read_text() if recent.exists() else "[]")
