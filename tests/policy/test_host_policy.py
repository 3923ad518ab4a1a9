import time

from tests.support.appliance import eventually
from tests.support.model import ModelServer
from tests.support.servers import Echo, Site


def test_it_is_a_ceiling_and_says_so(fresh):
    with Site() as site:
        rule = {"host": "127.0.0.1", "port": site.port, "private": True}
        fresh.cli("policy", "apply", fresh.policy(harness={"limits": {"memory": "100MiB"}}))
        done = fresh.exec(["curl", "-s", "--noproxy", "", site.url], egress=[rule], limits={"memory": "1g"})
    assert "by the host policy" in done.stdout
    assert not site.seen
    assert fresh.last("sandbox.started")["observed"]["memory"] == 100 << 20
    assert fresh.last("policy.applied")["changes"] == [
        {"key": "harness.limits.memory", "direction": "narrower", "before": "2GiB", "after": "100MiB"}
    ]
    assert fresh.json("policy", "show", "research")["harness"]["egress"] == []


def test_applying_it_narrows_what_is_running(fresh):
    program = """
        import os, socket
        held = socket.create_connection(("localhost", 5432)); print(held.recv(9).strip().decode())
        print(held.recv(9))
        os.system('''curl -s -o /dev/null -w '%{http_code}\\n' $OPENAI_BASE_URL/chat/completions -d '{"model": "gpt-5"}' ''')
        input()
    """
    with Echo() as echo, ModelServer() as model:
        fresh.add_providers(model)
        running = fresh.spawn_exec(
            program, forwards={"db": {"host": "127.0.0.1", "port": echo.port, "private": True, "listen": 5432}}
        )
        assert running.stdout.readline() == "ready\n"
        fresh.cli("policy", "apply", fresh.policy(harness={"models": {"allow": ["claude-*"]}}))
        assert [running.stdout.readline() for _ in "12"] == ["b''\n", "403\n"]
    fresh.cli("policy", "apply", fresh.policy(harness={"limits": {"pids": 50}}))
    assert running.wait() == 1
    assert "narrowed its limits" in running.stderr.read()


def test_only_it_lets_a_task_mount_a_folder(fresh):
    (data := fresh.new_folder()).chmod(0o777)
    (data / "number").write_text("42")
    (data / "out").symlink_to(fresh.folder)
    solution = "import os\ndef value(): return int(open('/mnt/data/number').read()) + os.access('/mnt/data', os.W_OK)"

    def validate(source):
        mounts = [{"source": str(source), "name": "data", "roles": ["candidate"]}]
        return fresh.cli("validate", fresh.task(solution=solution, task={"mounts": mounts}), code=None)

    assert f'mounts: ["{data}"]' in validate(data).stderr
    fresh.cli("policy", "apply", fresh.policy(mounts=[str(data)]))
    assert "42.0" in validate(data).stdout
    assert validate(data / "out").returncode == 2
    fresh.cli("policy", "apply", fresh.policy(mounts=["/"]))
    assert "overlaps the appliance's state" in validate(fresh.folder).stderr


def test_retention_purges_old_bodies_unless_held(fresh):
    fresh.grade("print('a log'); return 1")
    name = fresh.last("task.validated")["id"]
    fresh.cli("audit", "hold", "an inquiry")
    time.sleep(1)
    fresh.cli("policy", "apply", fresh.policy(retention="1s"))
    assert "an inquiry" in fresh.cli("audit", "purge", name, code=1).stderr
    assert fresh.ledger().blobs_of(name)
    fresh.cli("audit", "hold", "--lift")
    fresh.cli("policy", "apply", fresh.policy(retention="1s"))
    eventually(lambda: not fresh.ledger().blobs_of(name))


def test_explain_and_diff(appliance):
    policy = appliance.policy(harness={"egress": [{"host": "*.example.org"}], "limits": {"pids": 9}})
    assert (
        "*.example.org"
        in appliance.json("policy", "explain", "--policy", policy, "--host", "https://Docs.example.org/x")["reason"]
    )
    assert "private" in appliance.json("policy", "explain", "--policy", "research", "--host", "10.1", code=1)["remedy"]
    assert not appliance.json("policy", "explain", "--role", "candidate", "--model", "gpt-5", code=1)["allowed"]
    changes = appliance.json("policy", "diff", "default", policy)
    assert {(each["key"], each["direction"]) for each in changes} == {
        ("harness.egress[]", "wider"),
        ("harness.limits.pids", "narrower"),
    }
    policy.write_text(appliance.cli("policy", "show", "research").stdout)
    assert appliance.json("policy", "diff", "research", policy) == []
