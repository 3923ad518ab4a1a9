"""A harness's files depend on its lock file alone, whatever the host's npm is set to do."""

import base64
import hashlib
import io
import json
import tarfile
from fnmatch import fnmatchcase

import pytest

from appliance.errors import Failure
from appliance.launch import npm, recipes
from tests.support.servers import Site

HARNESSES = [name for name, recipe in recipes.load().items() if recipe.npm]


def tarball(name, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for path, text in {"package.json": json.dumps({"name": name, "version": "1.0.0"}), **files}.items():
            member = tarfile.TarInfo(f"package/{path}")
            member.size, member.mode = len(text), 0o600
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """Serves a tool with a build for each C library, to an npm with settings that would change an install."""
    builds = {"tool-glibc": {"libc": ["glibc"]}, "tool-musl": {"libc": ["musl"]}, "tool-mac": {"os": ["!linux"]}}
    with Site() as site:
        site.lock = {"packages": {"": {}}}
        for name, platform in builds.items():
            packed = site.pages[f"/{name}.tgz"] = tarball(name, {"bin/tool": name, "./bin/tool": name})
            version = {"name": name, "version": "1.0.0", "dist": {"tarball": f"{site.url}/{name}.tgz"}}
            site.pages[f"/{name}"] = json.dumps({"name": name, "versions": {"1.0.0": version}}).encode()
            integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
            site.lock["packages"][f"node_modules/{name}"] = {"version": "1.0.0", "integrity": integrity, **platform}
        settings = ("omit=optional", "libc=musl", "os=darwin", "dry-run=true", "umask=077", "cache=/proc/read-only")
        (tmp_path / "npmrc").write_text("\n".join([f"registry={site.url}", *settings]))
        monkeypatch.setenv("NPM_CONFIG_USERCONFIG", str(tmp_path / "npmrc"))
        yield site


@pytest.mark.full
async def test_the_hosts_npm_settings_change_nothing(registry, tmp_path):
    archives = await npm.download(npm.select(registry.lock, "x86_64"), tmp_path / "downloads")
    npm.install(root := tmp_path / "root.tar", "opt/tool", archives, {"tool": "tool-*/bin/tool"})
    with tarfile.open(root) as tar:
        modes = {member.name: member.mode for member in tar if member.isfile()}
        assert len(set(tar.getnames())) == len(tar.getnames())
        assert tar.getmember("usr/local/bin/tool").linkname == "/opt/tool/node_modules/tool-glibc/bin/tool"
    assert modes == {
        "opt/tool/node_modules/tool-glibc/package.json": 0o644,
        "opt/tool/node_modules/tool-glibc/bin/tool": 0o755,
    }


@pytest.mark.full
async def test_a_download_that_differs_from_the_lock_file_is_refused(registry, tmp_path):
    registry.pages["/tool-glibc.tgz"] = tarball("tool-glibc", {"bin/tool": "changed"})
    with pytest.raises(Failure, match=r"tool-glibc@1\.0\.0 does not match the lock file's hash"):
        await npm.download(npm.select(registry.lock, "x86_64"), tmp_path / "downloads")


def test_a_program_with_two_builds_is_not_guessed(tmp_path):
    archives = {}
    for name in ("tool-a", "tool-b"):
        (tmp_path / name).write_bytes(tarball(name, {"tool": name}))
        archives[npm.Package(f"node_modules/{name}", name, "")] = tmp_path / name
    with pytest.raises(Failure, match="exactly one build"):
        npm.install(tmp_path / "root.tar", "opt/tool", archives, {"tool": "tool-*/tool"})


@pytest.mark.parametrize("machine", npm.CPUS)
@pytest.mark.parametrize("name", HARNESSES)
def test_each_harness_has_one_build_for_each_processor(name, machine):
    recipe = recipes.load()[name]
    lock = json.loads((recipes.FOLDER / name / recipes.NPM_LOCK).read_bytes())
    packages = npm.select(lock, machine, recipe.without)
    assert [package for package in packages if "musl" in package.release] == []
    for pattern in recipe.npm.values():
        package_pattern = "/".join(pattern.split("/")[: 2 if pattern.startswith("@") else 1])
        assert sum(fnmatchcase(package.folder, npm.MODULES + package_pattern) for package in packages) == 1
