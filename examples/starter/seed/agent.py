"""A scripted agent: each turn, it adds one term to the series and submits that."""

import subprocess
from pathlib import Path

from solution import TERMS

path = Path("solution.py")
path.write_text(path.read_text().replace(f"TERMS = {TERMS}", f"TERMS = {TERMS + 1}"))
subprocess.run(["coral", "eval", "-m", f"use {TERMS + 1} terms"], check=True)
