"""Grading on a real cluster, with the permissions of deploy/kubernetes.yaml and no more."""

import json
import time

import pytest

from appliance.repos.store import Store
from graders import archive
from tests.kubernetes.cluster import NAMESPACE, Cluster
from tests.support.appliance import EXAMPLES, Appliance, eventually

pytestmark = [pytest.mark.kubernetes, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def cluster(base_image):
    with Cluster() as running:
        running.load(base_image)
        yield running


def enable(appliance, cluster, settings=None, **policy):
    kubernetes = cluster.settings | {"cpu_share": 0.05} | (settings or {})
    appliance.cli("policy", "apply", appliance.policy(kubernetes=kubernetes, **policy))


@pytest.fixture
def remote(cluster, tmp_path):
    with Appliance(tmp_path) as running:
        enable(running, cluster)
        yield running
    eventually(lambda: not cluster.pods())


def engines(appliance):
    return {each["data"]["role"]: each["data"]["engine"] for each in appliance.events("sandbox.started")}


def test_the_conformance_checks_that_apply_pass_in_pods(remote):
    checks = [
        each for each in remote.json("doctor", code=None)["checks"] if "pod" in each["check"] or not each["passed"]
    ]
    assert len(checks) >= 20
    assert [each for each in checks if not each["passed"]] == []
    seen = remote.last("sandbox.started")["observed"]
    assert seen["pod"]["node"] == "node"
    assert {"uid", "mounts", "memory", "pod"} <= set(seen["self_reported"])


def test_circle_packing_scores_as_it_does_on_podman(remote, appliance):
    task = EXAMPLES / "circle-packing"
    run = remote.run(task, "run.stop.max_real_attempts=3")
    assert engines(remote) == {"harness": "podman", "grader": "kubernetes", "candidate": "kubernetes"}
    for attempt in remote.attempts(run):
        files = appliance.new_folder()
        archive.unpack(Store(remote.home.root / "runs" / run / "git").files(attempt["commit"]), str(files))
        assert attempt["score"] == appliance.json("validate", task, "--candidate", files)["score"] > 0.8


LOOKS = """\
import os, installed
def value(data):
    found = [name for folder in ("/input", "/tmp", "/env", "/dev/shm") for _, _, names in os.walk(folder) for name in names]
    return len(data), installed.MARK, "answers.txt" in found, [os.access(each, os.W_OK) for each in ("/input/checkout", "/env")], data
"""


def test_inputs_and_environments_travel_read_only_and_private_data_reaches_only_the_grader(remote):
    grader = """\
        data = os.urandom(20 << 20)
        *seen, echoed = self.candidate.load('solution.py').value(data)
        return self.score(echoed == data, json.dumps([*seen, self.read_eval('answers.txt'), os.access(self.private_dir, os.W_OK)]))"""
    setup = ["echo MARK = 7 > $(python -c 'import site; print(site.getsitepackages()[0])')/installed.py"]
    found = remote.grade(grader, LOOKS, {"eval/answers.txt": "42"}, workspace={"setup": setup})
    assert (found["score"], found["feedback"]) == (1, f'eval: [{20 << 20}, 7, false, [false, false], "42", false]')
    assert engines(remote)["setup"] == "podman"


FORGIVING = "try:\n    return self.candidate.load('solution.py').value()\nexcept BaseException:\n    return -1"
SLOW = "echo 'import time\ndef value(): time.sleep(6); return 5' > solution.py; coral eval -m slow"


def working_pod(appliance, role):
    eventually(lambda: "candidate" in engines(appliance))
    return next(each["data"]["id"] for each in appliance.events("sandbox.started") if each["data"]["role"] == role)


@pytest.mark.parametrize(("role", "how"), [("grader", "delete"), ("candidate", "delete"), ("candidate", "evict")])
def test_a_lost_pod_is_retried_and_never_scored(remote, cluster, role, how):
    run = remote.run(remote.scripted(SLOW, body=FORGIVING), "--detach")
    name = working_pod(remote, role)
    if how == "delete":
        cluster.kubectl("delete", "pod", name, "--force")
    else:
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        cluster.kubectl(
            "create", "--raw", f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/eviction", "-f-", input=eviction
        )
    eventually(lambda: remote.events("run.ended", run=run), 120)
    [graded] = remote.events("attempt.graded")
    assert graded["data"]["score"] == 5
    assert name not in graded["data"]["sandboxes"]


def test_pods_are_restricted_carry_a_deadline_and_are_reaped_after_a_crash(remote, cluster):
    cluster.kubectl(
        "apply",
        "-f-",
        input=json.dumps(
            {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "plain"}, "handler": "runc"}
        ),
    )
    enable(remote, cluster, candidate={"node_selector": {"pool": "grading"}, "runtime_class": "plain"})
    run = remote.run(remote.scripted(SLOW), "--detach")
    name = working_pod(remote, "candidate")
    remote.crash()

    before = {pod["metadata"]["name"]: pod["spec"] for pod in cluster.pods()}
    spec = before[name]
    assert (spec["nodeSelector"], spec["runtimeClassName"]) == ({"pool": "grading"}, "plain")
    assert spec["activeDeadlineSeconds"] > 3600
    assert all("emptyDir" in volume for volume in spec["volumes"])
    eventually(lambda: cluster.kubectl("get", "pod", name, "-ojsonpath={.status.phase}") in ("Succeeded", "Failed"))
    assert not cluster.kubectl("logs", name, "--all-containers")

    remote.start()
    eventually(lambda: not before.keys() & {pod["metadata"]["name"] for pod in cluster.pods()})
    eventually(lambda: remote.events("run.ended", run=run), 120)
    assert [each["score"] for each in remote.attempts(run)] == [5]


def test_the_namespace_and_the_account_allow_no_more_than_is_needed(cluster):
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        cluster.kubectl("run", "plain", "--image=localhost/pause:1")
    account = f"--as=system:serviceaccount:{NAMESPACE}:appliance"
    for asked in ("get secrets", "list pods", "patch pods", "create pods -n default", "get nodes"):
        assert cluster.kubectl("auth", "can-i", *asked.split(), account, check=False).strip() == "no"


def test_a_grader_that_needs_its_door_stays_on_the_host(remote, cluster):
    enable(remote, cluster, grader={"models": {"allow": ["*"]}})
    assert remote.grade()["score"] == 1
    assert engines(remote) == {"grader": "podman", "candidate": "kubernetes"}


@pytest.mark.parametrize(
    ("grader", "why"),
    [
        ({"node_selector": {"pool": "none"}}, "didn't match Pod's node affinity/selector"),
        ({"gpus": 1}, "Insufficient nvidia.com/gpu"),
    ],
)
def test_a_pending_pod_says_why(remote, cluster, grader, why):
    enable(remote, cluster, {"patience": 6}, grader=grader)
    said = remote.cli("validate", remote.task(), code=1).stderr
    assert "still pending" in said
    assert why in said
    assert why in remote.last("sandbox.queued")["reason"]


def test_the_wait_for_a_candidates_pod_is_not_scored_and_holds_up_no_stop(remote, cluster):
    enable(remote, cluster, candidate={"node_selector": {"late": "comer"}})
    timed = "import time; began = time.time(); self.candidate.load('solution.py').value(); return time.time() - began"
    run = remote.run(remote.scripted("try 1; sleep 600", None, body=timed), "--detach")
    eventually(lambda: remote.events("sandbox.queued"))
    time.sleep(5)
    cluster.kubectl("label", "node", "node", "late=comer")
    assert eventually(lambda: remote.events("attempt.graded"))[0]["data"]["score"] < 5

    cluster.kubectl("label", "node", "node", "late-")
    remote.cli("runs", "stop", run)
    queued, run = len(remote.events("sandbox.queued")), remote.run(remote.scripted("try 1"), "--detach")
    eventually(lambda: len(remote.events("sandbox.queued")) > queued)
    remote.spawn("runs", "stop", run).communicate(timeout=60)


def test_a_pod_waits_for_its_namespaces_quota(remote, cluster):
    cluster.kubectl("create", "quota", "few", "--hard=pods=0")
    try:
        eventually(lambda: cluster.kubectl("get", "quota", "few", "-ojsonpath={.status.used}"))
        validating = remote.spawn("validate", remote.task(), "--json")
        assert "exceeded quota" in eventually(lambda: remote.events("sandbox.queued"))[0]["data"]["reason"]
    finally:
        cluster.kubectl("delete", "quota", "few")
    assert json.loads(validating.communicate()[0])["score"] == 1


def test_what_the_cluster_cannot_give_is_refused_by_name(remote, cluster):
    for settings, policy, why in (
        ({}, {"runtime": "runsc"}, "a runtime_class that runs gVisor"),
        ({}, {"grader": {"runtime_class": "absent"}}, 'RuntimeClass "absent" not found'),
        ({"kubeconfig": str(remote.folder / "absent")}, {}, "not a usable kubeconfig"),
        ({"namespace": "default"}, {}, "forbidden"),
    ):
        enable(remote, cluster, settings, **policy)
        assert why in remote.cli("validate", remote.task(), code=1).stderr
