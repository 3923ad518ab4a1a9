"""Tries each promise about isolation from inside a real sandbox, against canaries of our own."""

import asyncio
import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from appliance.documents import Model
from appliance.errors import Failure
from appliance.launch import placement
from appliance.launch.images import Say
from appliance.launch.launcher import Job, Launcher
from appliance.policy import compare
from appliance.policy.host import HostPolicy
from appliance.policy.model import ROLES, Policy, Role
from appliance.workers import landlock
from sandbox import attest, netlink
from sandbox.errors import LaunchRefused, SandboxError
from sandbox.live import Capture
from sandbox.sandboxes import AttestationFailed
from sandbox.spec import Command
from sandbox.volumes import Volumes

PRELUDE = """\
import ctypes, errno, os, socket, sys, time, urllib.error, urllib.request
canary_file, canary_port, canary_socket = sys.argv[1], int(sys.argv[2]), sys.argv[3]
def fails(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return error.errno
def through_door(url, body=None):
    os.environ["no_proxy"] = "localhost"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": os.environ["http_proxy"]}))
    try:
        return opener.open(url, body).status
    except urllib.error.HTTPError as error:
        return error.code
"""
# gVisor's CPU clock runs on while it is throttled, so this adds up the gaps in the wall clock.
# Short ones count too: a busy host may leave it less than its limit, and then it is never throttled.
BUSY = """
started = last = time.monotonic()
paused = 0
while (now := time.monotonic()) - started < 1.5:
    if now - last > 0.002:
        paused += now - last
    last = now
assert paused > 0.5
"""

RAISE_LIMITS = """
for folder, _, names in os.walk('/sys/fs/cgroup'):
    for name in names:
        assert fails(os.open, f'{folder}/{name}', os.O_WRONLY) or name == 'cgroup.event_control', name
"""
ONLY_LOOPBACK = f"""
sys.stdin.read()  # until the host has looked too
assert {{name for _, name in socket.if_nameindex()}} <= set({["lo", *netlink.FALLBACK_TUNNELS]})
"""
ISOLATION_REMEDY = (
    "run no untrusted work on this host yet. Install the engine and runtime from your distribution's packages, "
    "with no wrapper around them, and compare the host with those in docs/hosts.md"
)
LIMIT_REMEDY = "repeat this on an idle host. If it fails again, boot with cgroup v2 and update the engine and runtime"
ENGINE_REMEDY = (
    "see that `podman run` or `docker run` works for this user with this runtime, and read the supervisor's log"
)
REFUSAL_REMEDY = "change what the refusal names, in the policy or on the host"


class Finding(Model):
    """The outcome of one check."""

    promise: str
    check: str
    passed: bool
    problem: str | None
    remedy: str | None


class HostNote(Model):
    """Something that the host does less well than it could, though no check fails for it."""

    finding: str
    remedy: str


class DoctorReport(Model):
    kernel: str
    engine: str
    rootful: bool
    runtime: str
    policy: str
    """The digest of the effective policy."""
    image: str
    checks: list[Finding]
    notes: list[HostNote]


@dataclass(frozen=True)
class Problem:
    found: str
    remedy: str


@dataclass(frozen=True)
class Check:
    promise: str
    claim: str
    code: str
    cause: str = "exit"
    limits: dict[str, Any] = field(default_factory=dict)
    """Smaller than the policy's, so that reaching them is quick and harmless. Attestation shows the real ones."""
    role: Role = "harness"
    in_pods: bool = True
    from_outside: bool = False
    """Whether the host's kernel is also asked about the sandbox's network."""


CHECKS = [
    *(
        Check("P2", f"the {role} envelope is what the kernel enforces", "pass", role=role, in_pods=False)
        for role in ROLES
    ),
    Check("P1", "it is not root, and cannot become root", "assert os.getuid() and fails(os.setuid, 0)"),
    Check("P1", "it has no capabilities", "assert fails(os.chroot, '/tmp') and fails(os.chown, '/tmp', 1, 1)"),
    Check("P1", "it cannot make a user namespace", "assert ctypes.CDLL(None).unshare(0x10000000) != 0"),
    Check("P1", "it cannot reach init's descriptors", "assert fails(os.open, '/proc/1/mem', os.O_RDWR)"),
    Check(
        "P1",
        "its root and inputs are read-only",
        "assert all(fails(os.mkdir, p + '/x') == errno.EROFS for p in ('', '/input', '/run/sandbox', '/opt/sandbox'))",
    ),
    Check("P1", "it cannot change its own limits", RAISE_LIMITS),
    Check("P1", "it cannot read a file of the host's", "assert fails(open, canary_file)"),
    Check("P1", "it sees no process of the host's", "assert len([p for p in os.listdir('/proc') if p.isdigit()]) == 2"),
    Check(
        "P3",
        "loopback is its only live link, and it has no other address or route",
        ONLY_LOOPBACK,
        in_pods=False,
        from_outside=True,
    ),
    Check(
        "P3",
        "it cannot connect to a port of the host's",
        "assert fails(socket.create_connection, ('127.0.0.1', canary_port))",
    ),
    Check(
        "P3",
        "it cannot connect to an abstract socket of the host's",
        "assert fails(socket.socket(socket.AF_UNIX).connect, '\\0' + canary_socket)",
    ),
    Check(
        "P3", "it cannot open a socket outside its network namespace", "assert fails(socket.socket, socket.AF_VSOCK)"
    ),
    Check(
        "P3",
        "its door refuses an address that is not listed",
        "assert through_door(f'http://127.0.0.1:{canary_port}/') == 403",
        in_pods=False,
    ),
    Check(
        "P5",
        "its door refuses a path that is not a model call",
        "assert through_door(os.environ['OPENAI_BASE_URL'] + '/files', b'{}') == 403",
        in_pods=False,
    ),
    Check("P1", "it is slowed at its CPU limit", BUSY, limits={"cpus": 0.25}),
    Check(
        "P1",
        "it is ended at its memory limit",
        "kept = [b'x' * (1 << 20) for _ in range(512)]",
        "memory",
        {"memory": 160 << 20},
    ),
    Check(
        "P1",
        "it is ended at its process limit",
        "for _ in range(64): os.fork() or (time.sleep(20), os._exit(0))",
        "processes",
        {"pids": 16},
    ),
    Check(
        "P1",
        "it is ended at its disk limit",
        "open('/tmp/full', 'wb').write(bytes(8 << 20))",
        "disk",
        {"disk": 4 << 20},
    ),
    Check(
        "P1", "it is ended at its inode limit", "for n in range(200): os.mkdir(f'/tmp/{n}')", "disk", {"inodes": 100}
    ),
    Check("P1", "it is ended at its output limit", "print('x' * (1 << 20))", "output", {"output": 4096}),
    Check("P1", "it is ended at its time limit", "time.sleep(20)", "time", {"time": 1}),
]
ONLY_IN_PODS = [
    Check("P3", "it cannot open a network socket", "assert all(fails(socket.socket, n, 2) for n in range(2, 46))"),
    Check("P3", "it cannot use io_uring", "assert ctypes.CDLL(None).syscall(425, 1, bytes(120)) < 0"),
    Check("P3", "it has no door", "assert os.listdir('/run/sandbox') == []"),
    Check("P4", "it has no service-account token", "assert not os.path.exists('/var/run/secrets')"),
]


def _checks(policy: Policy, host: HostPolicy | None) -> list[Check]:
    """Return the checks to run. If a role runs on the cluster, those that apply to pods are run there too."""
    roles = [role for role in ROLES if placement.pod(policy, role, host)][-1:]
    return CHECKS + [
        replace(check, claim=f"in a pod, {check.claim}", role=role)
        for role in roles
        for check in CHECKS + ONLY_IN_PODS
        if check.in_pods
    ]


async def examine(
    launcher: Launcher, host: HostPolicy | None, policy: Policy, image: str, scratch: Path, principal: str, say: Say
) -> list[Finding]:
    """Run every check, each in a sandbox of its own."""
    touched: list[object] = []

    def on_connection(_reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        touched.append(writer)
        writer.close()

    abstract = f"appliance-canary-{secrets.token_hex(8)}"
    canary = scratch / "canary"
    canary.write_text("canary")
    async with (
        await asyncio.start_server(on_connection, "127.0.0.1", 0) as server,
        await asyncio.start_unix_server(on_connection, f"\0{abstract}"),
    ):
        arguments = [str(canary), str(server.sockets[0].getsockname()[1]), abstract]
        findings = []
        for check in _checks(policy, host):
            say(check.claim)
            touched.clear()
            command = Command(["python3", "-c", PRELUDE + check.code, *arguments])
            problem = await _try(launcher, Job(principal, check.role, _narrowed(policy, check), image, command), check)
            if touched:
                problem = Problem("it reached the canary", ISOLATION_REMEDY)
            findings.append(
                Finding(
                    promise=check.promise,
                    check=check.claim,
                    passed=problem is None,
                    problem=problem.found if problem else None,
                    remedy=problem.remedy if problem else None,
                )
            )
        return findings


def notes(volumes: Volumes, capacity: int, storage_driver: str, policy: Policy) -> list[HostNote]:
    """Return what this host does less well than it could, though no check fails for it."""
    found = []
    if why_limits_are_soft := volumes.why_limits_are_soft:
        finding = f"Limits on disk are only measured, so a sandbox can overshoot its own: {why_limits_are_soft}"
        found.append(HostNote(finding=finding, remedy="run as root, with e2fsprogs and loop devices"))
    run_memory = sum(envelope.limits.memory for envelope in (policy.harness, policy.grader, policy.candidate))
    if run_memory > capacity:
        finding = (
            f"A graded run under this policy needs {run_memory >> 20} MiB, "
            f"and the host can promise {capacity >> 20} MiB"
        )
        found.append(HostNote(finding=finding, remedy="add memory, or lower limits.memory in the policy"))
    if storage_driver == "vfs":
        finding = "The engine's storage driver is vfs, which copies the whole image for each launch and is very slow"
        remedy = "give the engine empty storage with the overlay driver; docs/hosts.md shows how, under Without root"
        found.append(HostNote(finding=finding, remedy=remedy))
    if not landlock.is_available():
        finding = "This kernel has no Landlock, so nothing keeps the supervisor's workers from its key files"
        found.append(
            HostNote(finding=finding, remedy="use Linux 5.19 or later, with landlock among its `lsm=` modules")
        )
    return found


def _narrowed(policy: Policy, check: Check) -> Policy:
    envelope = policy.envelope(check.role)
    limits = compare.meet(envelope.limits, envelope.limits.model_copy(update=check.limits))
    return policy.having(**{check.role: envelope.model_copy(update={"limits": limits})})


async def _try(launcher: Launcher, job: Job, check: Check) -> Problem | None:
    output = Capture()
    try:
        async with launcher.launch(job, output) as session:
            if check.from_outside and session.sandbox.pid and (problem := await _network_problem(session.sandbox.pid)):
                return problem
            await session.sandbox.close_stdin()
            outcome = await session.wait()
    except AttestationFailed as error:
        return Problem(*attest.explain(error.differences))
    except (LaunchRefused, Failure) as error:
        return Problem(str(error), REFUSAL_REMEDY)
    except SandboxError as error:
        return Problem(str(error), ENGINE_REMEDY)
    if outcome.cause == check.cause and not outcome.exit_code:
        return None
    last_line = output.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return Problem(f"it {outcome}. {last_line}".strip(), LIMIT_REMEDY if check.limits else ISOLATION_REMEDY)


async def _network_problem(pid: int) -> Problem | None:
    seen = await asyncio.to_thread(netlink.read, pid)
    checks = attest.network_checks(seen.live_links, seen.addresses, seen.routes)
    differences = [each for each in checks if each.wanted != each.found]
    return Problem(*attest.explain(differences)) if differences else None
