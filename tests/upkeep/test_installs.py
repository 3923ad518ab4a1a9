"""Each way of installing gives an appliance that needs nothing from a checkout."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from appliance.egress.index import configured_url
from appliance.launch import debian, recipes
from appliance.ledger.reader import Reader
from appliance.network import Network
from sandbox.engines.local import LocalEngine
from tests.docs.pages import commands
from tests.support.appliance import ROOT, eventually, write_files

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def assert_is_a_good_demo(printed):
    found = json.loads(printed)
    assert found["verified"]["ok"]
    assert found["attempts"]
    assert all(each["stopped"] for each in found["intruder"])


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_from_an_install(tmp_path, way):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache"))
    if way == "wheel":
        run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=source)
        [requirement] = tmp_path.glob("*.whl")
    else:
        run(
            "sh",
            "-c",
            "git init . && git add . && git -c user.name=t -c user.email=t@t.invalid commit -m t",
            cwd=source,
        )
        requirement = f"git+{source.as_uri()}"
    (pins := tmp_path / "pins").write_text(
        "\n".join(re.findall(r"(?m)^\w[^\\]+", (ROOT / "requirements.lock").read_text()))
    )
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(
        sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", "-c", pins, requirement
    )
    shutil.rmtree(source)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    env["APPLIANCE_HOME"] = str(tmp_path / "home")
    assert_is_a_good_demo(run(venv / "bin/appliance", "demo", "--json", cwd=tmp_path, env=env))


def documented(verb):
    [command] = (each for each in commands("operations") if each.startswith(f"docker {verb} "))
    return command


async def test_the_demo_runs_from_the_image_that_the_dockerfile_builds(tmp_path, monkeypatch):
    monkeypatch.setattr("sandbox.engines.docker.running_daemon", lambda: None)  # a private one, removed with its images
    engine = LocalEngine("docker", tmp_path / "engine")
    (home := tmp_path / "home").mkdir()
    run("mount", "--bind", "--make-shared", home, home)  # as systemd makes every mount
    try:
        await engine.open()
        env = {"PATH": os.environ["PATH"], "DOCKER_HOST": f"unix://{engine.daemon.socket}", "DOCKER_BUILDKIT": "0"}
        root = await recipes.RecipeSet.of("base", recipes.load()).archive(print, rebuild=False)
        await engine.import_image(root, "debian-for-tests:1")
        this_network = {
            "files/etc/apt/sources.list": "\n".join(debian.sources(None)[1]),
            "files/etc/pip.conf": f"[global]\nindex-url = {configured_url()}\ncert = /etc/host.pem\n",
            "files/etc/apt/apt.conf.d/host": 'Acquire::https::CaInfo "/etc/host.pem";',
            "files/etc/host.pem": Network().certificates,
            "Dockerfile": "FROM debian-for-tests:1\nCOPY files /\n",
        }
        build = ["docker", "build", "--network=host", "--force-rm", "--tag"]
        run(*build, "base", write_files(tmp_path / "base", this_network), env=env)
        run(*build, "sandbox-appliance", "--build-arg=BASE=base", "--build-arg=TOOLS=mmdebstrap", ROOT, env=env)

        start = documented("run").replace("/var/lib/appliance", str(home))
        start = start.replace("-v /var/run/docker.sock:", f"-e APPLIANCE_HOME={home} -v {engine.daemon.socket}:")
        run(*shlex.split(start), env=env)
        try:
            status = shlex.split(documented("exec"))
            eventually(lambda: subprocess.run(status, env=env, capture_output=True).returncode == 0)
            assert_is_a_good_demo(run("docker", "exec", "appliance", "appliance", "demo", "--json", env=env))
        finally:
            run("docker", "stop", "appliance", env=env)
        assert [*Reader.snapshot(home / "ledger").events()][-1]["type"] == "supervisor.stopped"
    finally:
        await engine.close()
        run("umount", "--lazy", home)
        shutil.rmtree(tmp_path / "engine", ignore_errors=True)
