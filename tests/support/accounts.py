"""Runs the command line as other uids, which need no entry in /etc/passwd."""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.appliance import ROOT, Appliance

OPERATOR, AUDITOR, STRANGER = 61001, 61002, 61003
SHOWN = {"code": ROOT, "packages": sysconfig.get_path("purelib"), "python": sys.base_prefix}


class Guest:
    def __init__(self, public, uid):
        self.uid, self._public = uid, public
        self.folder = public / str(uid)
        self.folder.mkdir()
        os.chown(self.folder, uid, uid)

    def argv(self, *words):
        """Python and our code may be in closed folders, so a mount namespace of the command's own shows them elsewhere."""
        public = self._public
        mounts = "".join(f"mount --bind {shlex.quote(str(path))} {public / name} && " for name, path in SHOWN.items())
        return [
            *("unshare", "--mount", "sh", "-c", f'{mounts} exec "$@"', "sh"),
            *("setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--clear-groups"),
            *("env", "-i", f"HOME={self.folder}", f"APPLIANCE_SOCKET={public}/run/api.sock"),
            *(f"PYTHONPATH={public}/code:{public}/packages", f"LD_LIBRARY_PATH={public}/python/lib"),
            *(public / "python/bin" / Path(sys.executable).resolve().name, *map(str, words)),
        ]

    def python(self, *words, code=0):
        done = subprocess.run(self.argv(*words), cwd=self.folder, input="", capture_output=True, text=True)
        assert code is None or done.returncode == code, f"{done.stdout}\n{done.stderr}"
        return done

    def cli(self, *words, code=0):
        return self.python("-m", "appliance.cli", *words, code=code)

    def json(self, *words):
        return json.loads(self.cli(*words, "--json").stdout)


class Shared(Appliance):
    """An appliance with a socket for other accounts."""

    def __init__(self, public):
        super().__init__(public, "--socket", public / "run/api.sock")
        for name in SHOWN:
            (public / name).mkdir()
        self.operator, self.auditor, self.stranger = (Guest(public, uid) for uid in (OPERATOR, AUDITOR, STRANGER))

    def admit(self, **settings):
        self.cli("policy", "apply", self.policy(**{"operators": [OPERATOR], "auditors": [AUDITOR], **settings}))


@contextmanager
def shared_appliance():
    """Not under pytest's temporary folder, which is closed to other accounts."""
    with tempfile.TemporaryDirectory(prefix="appliance-accounts-") as folder:
        os.chmod(folder, 0o755)
        with Shared(Path(folder)) as appliance:
            yield appliance
