"""What decides where a sandbox runs and what it gets, short of a cluster: tests/kubernetes has a real one."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from appliance.documents import Document
from appliance.errors import BadInput
from appliance.ids import new_id
from appliance.launch import placement
from appliance.policy import ceiling, files
from appliance.policy.host import HostPolicy
from appliance.policy.model import ROLES
from sandbox import attest, observe
from sandbox.engines.kubernetes import manifest
from sandbox.spec import Spec

CLUSTER = {"kubeconfig": "/etc/appliance/kubeconfig", "repository": "registry.example.org/graders"}
DEFAULT = files.load("default")


def host(**changes):
    return Document(changes, {(): "test"}).over(Document(DEFAULT.model_dump(mode="json"), {})).validate(HostPolicy)


@pytest.mark.parametrize(
    ("policy", "roles"),
    [
        ({}, []),
        ({"kubernetes": CLUSTER}, ["grader", "candidate"]),
        ({"kubernetes": CLUSTER | {"roles": ["candidate"]}}, ["candidate"]),
        ({"kubernetes": CLUSTER, "candidate": {"packages": ["numpy"]}}, ["grader"]),
    ],
)
def test_only_the_host_policy_sends_a_role_to_the_cluster(policy, roles):
    applied = host(**policy)
    assert [role for role in ROLES if placement.pod(applied.ceiling, role, applied)] == roles


def test_no_task_or_policy_moves_a_pod_from_where_the_host_put_it():
    applied = host(kubernetes=CLUSTER, grader={"runtime_class": "gvisor", "node_selector": {"pool": "grading"}})
    asked = host(
        grader={"runtime_class": "plain", "node_selector": {"pool": "other", "disk": "fast"}, "gpus": 1}
    ).ceiling
    effective = ceiling.effective(asked, applied)
    place = placement.pod(effective, "grader", applied)
    assert (place.runtime_class, dict(place.node_selector)) == ("gvisor", {"pool": "grading", "disk": "fast"})
    assert placement.gpus(effective, "grader", applied) is None
    for wider in ({"runtime_class": "plain"}, {"node_selector": {"pool": "other"}}, {"gpus": 1}):
        with pytest.raises(BadInput, match="cannot widen"):
            files.narrow(applied.ceiling, Document({"grader": wider}, {(): "task"}))


def test_a_pod_that_can_still_reach_a_network_or_was_given_more_is_refused():
    applied, limits = host(kubernetes=CLUSTER), placement.limits(DEFAULT, "grader")
    spec = Spec("image", limits, placement=placement.pod(DEFAULT, "grader", applied))

    def faults(prelude="", shared=()):
        describe = f"import json; from sandbox.guest import kernel, pod; {prelude}; print(json.dumps(pod.describe()))"
        report = json.loads(
            subprocess.run([sys.executable, "-c", describe, "256", "256"], capture_output=True, check=True).stdout
        )
        seen = observe.reported(report, limits, list(shared), {})
        return {each.what: each.found for each in attest.differences(spec, 0, replace(seen, mounts={}))}

    assert "the list of ways to a network" not in faults("pass")
    assert "AF_INET" in faults("kernel.restrict_system_calls = lambda _: None")["the list of ways to a network"]
    admitted = {"spec": {"hostPID": True, "containers": [{"name": "sandbox"}, {"name": "mesh"}]}}
    assert faults("pass", manifest.additions(admitted))["the list of namespaces shared with the host"] == [
        "hostPID",
        "the container mesh",
    ]


def test_a_policy_gives_a_candidate_a_device_through_the_engine(fresh):
    """The device is /dev/full, described to the engine as a GPU's driver describes one."""
    kind, library = f"{new_id('test')}.example.org/gpu", fresh.folder / "libgpu.so"
    library.touch()
    edits = {
        "deviceNodes": [{"path": "/dev/gpu0", "type": "c", "major": 1, "minor": 7, "fileMode": 0o666}],
        "mounts": [{"hostPath": str(library), "containerPath": "/usr/lib/libgpu.so", "options": ["ro", "bind"]}],
    }
    (described := Path("/var/run/cdi", kind.replace("/", "-") + ".json")).parent.mkdir(exist_ok=True)
    described.write_text(
        json.dumps({"cdiVersion": "0.4.0", "kind": kind, "devices": [{"name": "0", "containerEdits": edits}]})
    )
    try:
        fresh.cli("policy", "apply", fresh.policy(gpu_kind=kind, candidate={"gpus": 1}))
        grader = "return self.candidate.load('solution.py').value() + 10 * os.path.exists('/dev/gpu0')"
        assert fresh.grade(grader, "def value(): return len(open('/dev/gpu0', 'rb').read(3))")["score"] == 3
    finally:
        described.unlink()
