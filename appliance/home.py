"""Where an appliance keeps its state."""

import os
import pwd
from pathlib import Path

from appliance import kinds
from appliance.kinds import Kind

BUNDLED = Path(__file__).with_name("bundled")
SYSTEM_SOCKET = Path("/run/appliance/api.sock")


class Home:
    def __init__(self, root: Path | None = None) -> None:
        self.root = (root or Path(os.environ.get("APPLIANCE_HOME") or _default())).expanduser().resolve()
        self.lock = self.root / "supervisor.lock"
        self.log = self.root / "supervisor.log"
        self.own_socket = self.root / "api.sock"
        self.socket = (None if root else _shared_socket(self.root)) or self.own_socket
        self.is_shared = self.socket != self.own_socket
        """Whether the appliance belongs to another account, so that only its API can be used, and none of its files."""
        self.reads = self.root / "unrecorded-reads"
        """Bodies that were read while no supervisor ran. The next one records them."""
        self.ledger = self.root / "ledger"
        self.keys = self.root / "keys"
        self.providers = self.root / "providers"
        self.engine = self.root / "engine"
        self.volumes = self.root / "volumes"
        self.skills = self.root / "skills"
        self.cache = self.root / "cache"
        self.scratch = self.root / "scratch"

    def folder_of(self, kind: Kind, work: str) -> Path:
        return self.root / kind.folder / work

    def work_folders(self) -> list[Path]:
        """Return the folders that hold those of each piece of work."""
        return [self.root / name for name in kinds.folders()]

    def create(self) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        self.root.chmod(0o700)


def _default() -> Path:
    from platformdirs import user_state_path  # imported late, as most commands do not need it

    return user_state_path("appliance")


def _shared_socket(root: Path) -> Path | None:
    """Return the socket of another account's appliance, unless ours is named and open to us, or is in use."""
    named = os.environ.get("APPLIANCE_SOCKET")
    if os.environ.get("APPLIANCE_HOME"):
        if os.access(root, os.X_OK) or not os.path.exists(root):
            return None
    elif not named and os.path.exists(root / "ledger"):
        return None
    if named:
        return Path(named)
    return SYSTEM_SOCKET if os.path.exists(SYSTEM_SOCKET.parent) else None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def write_private(path: Path, content: bytes) -> None:
    """Replace a file that its owner alone can read, whole or not at all."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
