"""Where an appliance keeps its state."""

import os
from pathlib import Path

BUNDLED = Path(__file__).with_name("bundled")


class Home:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path(os.environ.get("APPLIANCE_HOME") or _default())).expanduser().resolve()
        self.lock = self.root / "supervisor.lock"
        self.log = self.root / "supervisor.log"
        self.socket = self.root / "api.sock"
        self.ledger = self.root / "ledger"
        self.keys = self.root / "keys"
        self.providers = self.root / "providers"
        self.engine = self.root / "engine"
        self.volumes = self.root / "volumes"
        self.runs = self.root / "runs"
        self.swarms = self.root / "swarms"
        self.workflows = self.root / "workflows"
        self.skills = self.root / "skills"
        self.cache = self.root / "cache"
        self.scratch = self.root / "scratch"

    def create(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        self.root.chmod(0o700)


def _default() -> Path:
    from platformdirs import user_state_path  # most commands never get here, and start faster for it

    return user_state_path("appliance")


def write_private(path: Path, content: bytes) -> None:
    """Replace a file that its owner alone can read, whole or not at all."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
