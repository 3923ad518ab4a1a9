"""A real one-node cluster that leaves the host as it found it. It needs root, and cgroup v1."""

import ctypes
import json
import os
import secrets
import shutil
import socket
import socketserver
import subprocess
import tarfile
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.appliance import ROOT, eventually
from tests.support.servers import Running, self_signed

ROOT_UID = 200_000
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl")
NAMESPACE, REPOSITORY = "appliance-grading", "localhost/graders"


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert not done.returncode, done.stderr
    return done.stdout


class Relay(Running, socketserver.ThreadingTCPServer):
    """A port on our loopback that leads to the API server, in the cluster's network namespace."""

    def __init__(self, pid):
        def enter():
            with open(f"/proc/{pid}/ns/net") as namespace:
                assert not ctypes.CDLL(None).setns(namespace.fileno(), 0)

        def pump(source, sink):
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    sink.sendall(data)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_RDWR)

        class Forward(socketserver.BaseRequestHandler):
            def handle(handler):
                with inside.submit(socket.create_connection, ("127.0.0.1", 6443)).result() as server:
                    threading.Thread(target=pump, args=(server, handler.request), daemon=True).start()
                    pump(handler.request, server)

        inside = ThreadPoolExecutor(1, initializer=enter)
        super().__init__(("127.0.0.1", 0), Forward)


class Cluster:
    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cluster-", dir="/var/tmp")))
            self._furnish()
            groups = [stack.enter_context(each) for each in self._cgroups()]
            self.relay = stack.enter_context(Relay(stack.enter_context(self._node(groups))))
            self._admin = self.kubeconfig("admin", self._token, self.relay.port)
            eventually(
                lambda: (
                    "True"
                    in self.kubectl("get", "nodes", "-ojsonpath={..conditions[?(@.type=='Ready')].status}", check=False)
                ),
                180,
            )
            self._load_pause()
            self.kubectl("apply", "-f", ROOT / "deploy/kubernetes.yaml")
            token = self.kubectl("create", "token", "appliance", "--duration=2h").strip()
            self.settings = {
                "kubeconfig": str(self.kubeconfig("appliance", token, self.relay.port)),
                "repository": REPOSITORY,
            }
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def kubectl(self, *words, check=True, **options):
        argv = ["kubectl", "--kubeconfig", self._admin, "--cache-dir", self.folder / "cache", "-n", NAMESPACE, *words]
        return run(*argv, **options) if check else subprocess.run(argv, capture_output=True, text=True).stdout

    def pods(self):
        return json.loads(self.kubectl("get", "pods", "-ojson"))["items"]

    def kubeconfig(self, name, token, port):
        cluster = {"server": f"https://localhost:{port}", "certificate-authority": str(self.folder / "server.pem")}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (path := self.folder / f"{name}.json").write_text(json.dumps(config))
        return path

    def load(self, image, reference=None):
        """What pushing it to a registry would do for a cluster that had one."""
        archive, reference = self.folder / "image.tar", reference or f"{REPOSITORY}:{image.removeprefix('sha256:')}"
        run("podman", "push", image, f"docker-archive:{archive}:{reference}")
        run("ctr", "--address", self.folder / "containerd.sock", "-n", "k8s.io", "images", "import", archive)
        archive.unlink()

    def _load_pause(self):
        with tarfile.open(root := self.folder / "pause.tar", "w", dereference=True) as tar:
            tar.add(shutil.which("busybox"), "sleep")
        image = run("podman", "import", "--change", 'CMD ["/sleep", "1000d"]', root).strip()
        self.load(image, "localhost/pause:1")
        run("podman", "rmi", image)

    def _furnish(self):
        """The cluster's root cannot read our files, so it gets copies."""
        (programs := self.folder / "bin").mkdir()
        for program in PROGRAMS:
            shutil.copy(shutil.which(program), programs)
        shutil.copy(Path(shutil.which("cnitool")).parents[1] / "lib/cni/loopback", programs)
        shutil.copy(Path(__file__).with_name("node.sh"), self.folder)
        self_signed(self.folder / "server.pem")
        self._token = secrets.token_hex(16)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.kubeconfig("inside", self._token, 6443)
        run("chown", "-R", f"{ROOT_UID}:{ROOT_UID}", self.folder)

    def _cgroups(self):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers:
                yield own_cgroup(Path("/sys/fs/cgroup", controllers.removeprefix("name="), path[1:], self.folder.name))

    @contextmanager
    def _node(self, groups):
        """Yields the id of its process 1, whose end is the end of all its processes and mounts."""
        rest = "--cgroup --mount --net --uts --ipc --pid --fork --kill-child --mount-proc"
        script = f"echo; read _; exec nsenter --setuid 0 --setgid 0 unshare {rest} sh node.sh"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            ["unshare", "--user", "--keep-caps", "sh", "-c", script], cwd=self.folder, env={"PATH": os.defpath}, **pipes
        ) as node:
            try:
                node.stdout.readline()
                for name in ("uid_map", "gid_map"):
                    Path(f"/proc/{node.pid}/{name}").write_text(f"0 {ROOT_UID} 65536")
                for group in groups:
                    (group / "cgroup.procs").write_text(str(node.pid))
                node.stdin.close()
                yield eventually(psutil.Process(node.pid).children)[0].pid
            finally:
                node.kill()


@contextmanager
def own_cgroup(path):
    path.mkdir()
    try:
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (path / name).exists():
                (path / name).write_text((path.parent / name).read_text())
        run("chown", "-R", f"{ROOT_UID}:{ROOT_UID}", path)
        yield path
    finally:
        eventually(lambda: not subprocess.run(["find", path, "-type", "d", "-delete"], capture_output=True).returncode)
