"""A stock Debian host in QEMU: systemd, cgroup v2 and AppArmor, with nothing of the appliance's installed.

It takes from this host only what is needed to reach the same package mirrors. It is driven over SSH, on loopback.
"""

import hashlib
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from platformdirs import user_cache_path

from appliance.launch import debian
from tests.support.appliance import ROOT, eventually

RELEASES = {"debian12": "bookworm", "debian13": "trixie"}
USER = "user"
CHECKOUT = f"/home/{USER}/appliance"
PACKAGES = "linux-image-cloud-amd64,systemd-sysv,dbus,libpam-systemd,apparmor,openssh-server,sudo,ca-certificates,python3,git,curl"
SET_UP = f"""
echo debian > /etc/hostname
printf '127.0.0.1 localhost debian\\n::1 localhost\\n' > /etc/hosts
echo '/dev/vda / ext4 defaults 0 1' > /etc/fstab
printf '[Match]\\nName=e*\\n[Network]\\nDHCP=ipv4\\n' > /etc/systemd/network/wired.network
systemctl enable systemd-networkd
systemctl mask apt-daily.timer apt-daily-upgrade.timer
useradd --create-home --shell /bin/bash {USER}
echo '{USER} ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/{USER}
echo 'AuthorizedKeysFile /etc/ssh/authorized_keys' > /etc/ssh/sshd_config.d/tests.conf
update-ca-certificates
echo 'APT::Get::Assume-Yes "true";' > /etc/apt/apt.conf.d/90yes
apt-get update
"""
WITH_KVM = {"-accel": "kvm", "-cpu": "host", "-smp": 2}
EMULATED = {"-accel": "tcg,tb-size=1024", "-cpu": "max,la57=off,erms=off,avx2=off,smap=off,pku=off", "-smp": 1}
"""Without the processor's features that are slowest to emulate."""
QEMU_RESOLVER = "10.0.2.3"
MIRROR_SETTINGS = ("Acquire::Check-Valid-Until", "Acquire::Check-Date", "Acquire::http::Proxy", "Acquire::https::Proxy")


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert not done.returncode, f"{argv[0]}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def _cached(recipe, build):
    """Returns the folder that `build` fills. It is kept for the day, as apt's lists go stale."""
    today = user_cache_path("appliance-hosts") / f"{datetime.now(UTC):%Y-%m-%d}"
    today.mkdir(parents=True, exist_ok=True)
    for older in set(today.parent.iterdir()) - {today}:
        shutil.rmtree(older)
    folder = today / hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=today) as scratch:
            build(draft := Path(scratch, "root"))
            draft.rename(folder)
    return folder


def stock_system(release):
    """Returns the root file system of a fresh install."""
    _, sources = debian.sources(release)

    def build(root):
        run("mmdebstrap", "--variant=important", f"--include={PACKAGES}", release, root, "-", input="\n".join(sources))
        _copy_mirror_settings(root)
        run_unbooted(root, SET_UP)

    return _cached((sources, PACKAGES, SET_UP), build)


def system_after(release, apt_command):
    stock = stock_system(release)

    def build(root):
        run("cp", "--archive", stock, root)
        run_unbooted(root, apt_command)

    return _cached((stock, apt_command), build)


def run_unbooted(root, script):
    """Runs a script as root in a system that has not booted. It starts no service, and cannot set up our kernel."""
    no_services = root / "usr/sbin/policy-rc.d"
    no_services.write_text("#!/bin/sh\nexit 101\n")
    no_services.chmod(0o755)
    shutil.copy("/etc/resolv.conf", root / "etc/resolv.conf")
    enter = 'mount --bind "$1" "$1" && mount -t proc -o ro proc "$1/proc" && exec chroot "$1" bash -lec "$2"'
    env = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root", "LANG": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive"}
    namespaces = ("--mount", "--uts", "--pid", "--fork", "--kill-child")
    run("unshare", *namespaces, "sh", "-c", enter, "-", root, script, env=env, stdin=subprocess.DEVNULL)
    no_services.unlink()
    (root / "etc/resolv.conf").write_text(f"nameserver {QEMU_RESOLVER}\n")


def has_virtualization():
    return os.path.exists("/dev/kvm") and bool({"vmx", "svm"} & set(Path("/proc/cpuinfo").read_text().split()))


def _copy_mirror_settings(root):
    shutil.copytree("/usr/local/share/ca-certificates", root / "usr/local/share/ca-certificates", dirs_exist_ok=True)
    (root / "etc/apt/apt.conf.d/90mirror").write_text(run("apt-config", "dump", *MIRROR_SETTINGS))
    (root / "etc/npmrc").write_text(f"registry={run('npm', 'config', 'get', 'registry')}")
    index = subprocess.run(["pip", "config", "get", "global.index-url"], capture_output=True, text=True).stdout
    if index:
        (root / "etc/pip.conf").write_text(f"[global]\nindex-url = {index}")


class Machine:
    """Boots a throwaway copy of the stock system, with this checkout in the home of an ordinary user.

    `install` is an `apt-get` command, and then any others to run in the checkout. They run before the boot, because
    emulation makes apt and pip very slow.
    """

    def __init__(self, release, folder, install):
        self.folder = folder
        self._system = system_after(release, install[0])
        self._install = "\n".join(install[1:])
        self._tunnels = {}

    def _make_disk(self):
        root = self.folder / "root"
        run("cp", "--archive", "--reflink=auto", self._system, root)
        try:
            for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
                copy = root / CHECKOUT.lstrip("/") / name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(ROOT / name, copy, follow_symlinks=False)
            run_unbooted(root, f"chown -R {USER}: {CHECKOUT}; cd {CHECKOUT}\n{self._install}")
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / "key")
            shutil.copy(self.folder / "key.pub", root / "etc/ssh/authorized_keys")
            for name in ("vmlinuz", "initrd.img"):
                shutil.copy(root / name, self.folder / name)
            run("mke2fs", "-q", "-t", "ext4", "-d", root, self.folder / "disk", "30G")
        finally:
            shutil.rmtree(root)

    def __enter__(self):
        self._make_disk()
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        options = {
            "-machine": "q35",
            **(WITH_KVM if has_virtualization() else EMULATED),
            "-m": "8G",
            "-display": "none",
            "-serial": f"file:{self.folder / 'console.log'}",
            "-kernel": self.folder / "vmlinuz",
            "-initrd": self.folder / "initrd.img",
            "-append": "root=/dev/vda ro console=ttyS0 quiet mitigations=off init_on_alloc=0",
            "-drive": f"file={self.folder / 'disk'},format=raw,if=virtio,cache=unsafe",
            "-nic": f"user,model=virtio-net-pci,ipv6=off,hostfwd=tcp:127.0.0.1:{self._port}-:22",
        }
        words = [str(word) for option in options.items() for word in option]
        self._qemu = subprocess.Popen(["setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64", *words])
        try:
            self._wait_for_boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in (*self._tunnels.values(), self._qemu):
            process.kill()
            process.wait()
        (self.folder / "disk").unlink()

    def _ssh(self, user, *options):
        settings = ("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=ERROR", "ConnectTimeout=20")
        common = ["-F", "none", "-i", str(self.folder / "key"), "-p", str(self._port), *(f"-o{s}" for s in settings)]
        return ["ssh", *common, *options, f"{user}@127.0.0.1"]

    def shell(self, script, user="root", stdin="", code=0):
        """Runs a script in a new login session, as that user would after logging in."""
        argv = [*self._ssh(user), shlex.join(["bash", "-lec", script])]
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, errors="replace")
        assert code is None or done.returncode == code, f"{script}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done

    def share_port(self, port):
        """Makes a port on this host's loopback answer on the machine's own, after a reboot too."""
        forward = f"127.0.0.1:{port}:127.0.0.1:{port}"
        self._tunnels[port] = subprocess.Popen(self._ssh("root", "-N", "-R", forward))
        eventually(lambda: self.shell(f"ss -Hltn sport = {port}").stdout)

    def _boot_id(self):
        return self.shell("cat /proc/sys/kernel/random/boot_id", code=None).stdout

    def _wait_for_boot(self, other_than=""):
        def has_booted():
            assert self._qemu.poll() is None, "QEMU has ended"
            return self._boot_id() not in ("", other_than)

        eventually(has_booted, 900)

    def reboot(self):
        before = self._boot_id()
        self.shell("systemctl reboot", code=None)
        self._wait_for_boot(other_than=before)
        for port, tunnel in list(self._tunnels.items()):
            tunnel.kill()
            tunnel.wait()
            self.share_port(port)
