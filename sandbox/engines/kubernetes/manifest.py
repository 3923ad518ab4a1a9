"""The pod for a sandbox, within the `restricted` Pod Security Standard, and what its status means."""

from collections.abc import Mapping
from typing import Any

from sandbox.spec import GUEST, INPUTS, OPEN_FILES, SCRATCH, SOCKETS, TERMINATION_LOG, Placement, Spec

Pod = Mapping[str, Any]
SANDBOX = "sandbox"
COURIER = "courier"
COURIER_UID = 19_999
UIDS = range(20_000, 60_000)
"""The uids for pods: below 65,536, which is all that a node in a user namespace has."""
SPARE_SECONDS = 900

PYTHON = ["python3", "-I", "-S", "-c"]
AWAIT_INIT = f"""\
import os, sys, time
while not os.path.exists("{SOCKETS}/control"):
    time.sleep(0.02)
sys.path[:0] = ["{GUEST}"]
import guest.pod
guest.pod.main()"""
AWAIT_END = "import os, signal; signal.signal(15, lambda *_: os._exit(0)); signal.pause()"
START_COURIER = f"""\
import io, sys, zipfile
zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read(int(sys.argv[1])))).extractall("{GUEST}")
sys.path[:0] = ["{GUEST}"]
import guest.courier
guest.courier.main()"""

UNPULLABLE = ("ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName")


def image(spec: Spec, place: Placement) -> str:
    """Return the image's name on the cluster. Its tag is its id on the host, so that both run the same image."""
    return f"{place.repository}:{spec.image.removeprefix('sha256:')}"


def pod(name: str, spec: Spec, place: Placement, uid: int, labels: Mapping[str, str]) -> Pod:
    limits = spec.limits
    carried = (INPUTS, SOCKETS, GUEST, *(mount.target for mount in spec.read_only))

    def container(name: str, uid: int, command: list[str], cpus: float, memory: int, **more: int) -> dict[str, Any]:
        return {
            "name": name,
            "image": image(spec, place),
            "imagePullPolicy": "IfNotPresent",
            "command": command,
            "workingDir": "/",
            "terminationMessagePath": TERMINATION_LOG,
            "securityContext": {
                "runAsUser": uid,
                "runAsGroup": uid,
                "runAsNonRoot": True,
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "resources": {
                "limits": {"cpu": f"{round(cpus * 1000)}m", "memory": str(memory), **more},
                "requests": {"cpu": f"{max(1, round(cpus * 1000 * place.cpu_share))}m", "memory": str(memory)},
            },
            "volumeMounts": [
                {"name": f"carried-{at}", "mountPath": path, "readOnly": name == SANDBOX}
                for at, path in enumerate(carried)
            ],
        }

    gpus = {spec.gpus.kind: spec.gpus.count} if spec.gpus else {}
    init = [*PYTHON, AWAIT_INIT, str(limits.pids), str(OPEN_FILES)]
    sandbox = container(SANDBOX, uid, init, limits.cpus, limits.memory, **gpus)
    sandbox["volumeMounts"] += [{"name": f"scratch-{at}", "mountPath": path} for at, path in enumerate(SCRATCH)]
    courier = container(COURIER, COURIER_UID, [*PYTHON, AWAIT_END], 1, 256 << 20)
    courier["resources"]["requests"] = {"cpu": "50m", "memory": "48Mi"}
    scratch = {"medium": "Memory", "sizeLimit": str(limits.disk)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": dict(labels)},
        "spec": {
            "containers": [sandbox, courier],
            "volumes": [
                *({"name": f"carried-{at}", "emptyDir": {}} for at in range(len(carried))),
                *({"name": f"scratch-{at}", "emptyDir": scratch} for at in range(len(SCRATCH))),
            ],
            "hostname": "sandbox",
            "restartPolicy": "Never",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "activeDeadlineSeconds": min(round(limits.time + place.pending_timeout) + SPARE_SECONDS, 2**31 - 1),
            "terminationGracePeriodSeconds": 1,
            "nodeSelector": dict(place.node_selector),
            **({"runtimeClassName": place.runtime_class} if place.runtime_class else {}),
        },
    }


def additions(admitted: Pod) -> list[str]:
    """Return what the cluster's admission hooks made the pod share, which init cannot see from inside."""
    spec = admitted["spec"]
    containers = [each["name"] for each in (*spec["containers"], *spec.get("initContainers", ()))]
    return [
        *(key for key in ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace") if spec.get(key)),
        *(f"the container {name}" for name in containers if name not in (SANDBOX, COURIER)),
    ]


def status_of(found: Pod, container: str) -> Mapping[str, Any]:
    statuses = found.get("status", {}).get("containerStatuses", ())
    return next((each for each in statuses if each["name"] == container), {"state": {}})


def loss(found: Pod | None) -> str | None:
    """Return how the cluster removed or disrupted the pod, if it has."""
    if found is None or found["metadata"].get("deletionTimestamp"):
        return "deleted"
    status = found.get("status", {})
    disruptions = [
        each for each in status.get("conditions", ()) if (each["type"], each["status"]) == ("DisruptionTarget", "True")
    ]
    return next((_explain(each) for each in (status, *disruptions) if each.get("reason")), None)


def obstacle(found: Pod) -> tuple[str, str] | None:
    """Return the reason and message that keep a pod pending, unless it is only starting as usual."""
    conditions = [each for each in found.get("status", {}).get("conditions", ()) if each["type"] == "PodScheduled"]
    for each in (*conditions, *(status_of(found, name)["state"].get("waiting", {}) for name in (SANDBOX, COURIER))):
        if each.get("reason") not in (None, "ContainerCreating"):
            return each["reason"], _explain(each)
    return None


def _explain(status: Mapping[str, Any]) -> str:
    return f"{status['reason']}: {status.get('message', '')}".strip(": ")[:500]
