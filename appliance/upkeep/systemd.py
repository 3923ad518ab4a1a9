"""The appliance as a systemd service."""

import os
import socket
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from appliance.errors import BadInput
from appliance.home import SYSTEM_SOCKET

UNIT = "appliance.service"
HOME = "/var/lib/appliance"
TEMPLATE = """\
# Written by `appliance service install`. Keep changes of your own in `systemctl edit appliance`.
[Unit]
Description=Sandbox appliance
Wants=network-online.target modprobe@loop.service
After=network-online.target modprobe@loop.service docker.service
RequiresMountsFor={home}

[Service]
Type=notify
ExecStart={command}
Environment={variable} HOME=/root XDG_CACHE_HOME=/var/cache
RuntimeDirectory={runtime}
RuntimeDirectoryMode=0755
RuntimeDirectoryPreserve=yes
CacheDirectory=appliance
StateDirectory=containers
Restart=on-failure
RestartSec=2
RestartPreventExitStatus=2
TimeoutStartSec=5min
# Only the supervisor is told to stop: it needs its engine while it drains.
KillMode=mixed
Delegate=yes
OOMPolicy=continue
OOMScoreAdjust=-500
LimitCORE=0

# The engine runs within this unit, so it keeps namespaces, mounts, cgroups and device nodes.
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={home} /run /tmp /var/tmp -/mnt -/etc/containers -/etc/cni
# Podman loads its AppArmor profile, which takes this folder and CAP_MAC_ADMIN.
ReadWritePaths=-/sys/kernel/security/apparmor
ProtectKernelModules=yes
ProtectKernelLogs=yes
ProtectKernelTunables=yes
LockPersonality=yes
KeyringMode=private
RestrictRealtime=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
SystemCallArchitectures=native
SystemCallFilter=~@clock @cpu-emulation @module @obsolete @raw-io @reboot @swap
SystemCallErrorNumber=EPERM
CapabilityBoundingSet=CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD
CapabilityBoundingSet=CAP_NET_ADMIN CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_ADMIN CAP_SYS_CHROOT
CapabilityBoundingSet=CAP_SYS_PTRACE CAP_SYS_RESOURCE CAP_MAC_ADMIN

[Install]
WantedBy=multi-user.target
"""


def _quoted(word: str) -> str:
    if not word.isprintable() or any(mark in word for mark in "\"\\'"):
        raise BadInput(f"{word!a} has a quote, backslash or control character, which a unit cannot hold")
    escaped = word.replace("%", "%%")
    return f'"{escaped}"' if " " in word or word in ("", ";") else escaped


def unit(python: str, home: Path, options: Sequence[str]) -> str:
    if {"--detach", "-d"} & set(options):
        raise BadInput("systemd keeps the supervisor running, so leave out --detach")
    argv = [python, "-I", "-m", "appliance.cli", "start", "--socket", str(SYSTEM_SOCKET), *options]
    return TEMPLATE.format(
        command=" ".join(_quoted(word).replace("$", "$$") for word in argv),
        home=_quoted(str(home)),
        variable=_quoted(f"APPLIANCE_HOME={home}"),
        runtime=SYSTEM_SOCKET.parent.name,
    )


def exposed(*places: Path) -> Path | None:
    """Return the first of these, or of the folders above them, that an account other than root could replace."""
    for path in (each for place in places for each in (place, *place.parents)):
        found = path.stat()
        if found.st_uid or (found.st_mode & stat.S_IWOTH and not found.st_mode & stat.S_ISVTX):
            return path
    return None


def notify(state: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
            manager.sendto(state.encode(), "\0" + address[1:] if address.startswith("@") else address)
