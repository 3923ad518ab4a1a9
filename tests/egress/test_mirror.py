import hashlib

import pytest

from tests.support.appliance import Appliance, write_files
from tests.support.index import Index
from tests.support.servers import Site

INSTALL = ["pip", "install", "-q", "--target", "/tmp/lib"]


@pytest.fixture(scope="module")
def index():
    with Index("tiny==1.0", "tiny==2.0", "other==1.0", "broken==1.0") as server:
        yield server


@pytest.fixture(scope="module")
def mirrored(index, tmp_path_factory):
    with Appliance(tmp_path_factory.mktemp("mirrored"), "--index", index.url) as appliance:
        yield appliance


def test_pip_installs_what_is_listed_once_and_on_the_record(mirrored, index):
    for _ in range(2):
        mirrored.exec([*INSTALL, "Tiny"], packages=["tiny"])
    path = "/files/tiny-2.0-py3-none-any.whl"
    assert [event["data"]["sha256"] for event in mirrored.events("package.served")] == [
        hashlib.sha256(index.pages[path]).hexdigest()
    ] * 2
    assert [seen[0] for seen in index.seen].count(path) == 1


def test_what_is_not_listed_is_not_even_asked_for(mirrored, index):
    assert 'packages: ["other"]' in mirrored.exec([*INSTALL, "other"], packages=["tiny"], code=1).stderr
    assert not [seen for seen in index.seen if "other" in seen[0]]


def test_a_lock_file_hides_every_other_release(mirrored, index):
    digest = hashlib.sha256(index.pages["/files/tiny-1.0-py3-none-any.whl"]).hexdigest()
    lock = write_files(mirrored.new_folder(), {"r.txt": f"tiny==1.0 --hash=sha256:{digest}"}) / "r.txt"
    script = "curl -s ${PIP_INDEX_URL}tiny/; curl -s ${PIP_INDEX_URL}tiny/tiny-2.0-py3-none-any.whl"
    page = mirrored.exec(["sh", "-c", script], packages=[{"lock": str(lock)}]).stdout
    assert page.count("<a ") == 1
    assert digest in page
    assert "not a version or hash" in page


def test_a_file_with_the_wrong_hash_is_not_served(mirrored, index):
    index.pages["/files/broken-1.0-py3-none-any.whl"] += b"!"
    script = "curl -s ${PIP_INDEX_URL}broken/broken-1.0-py3-none-any.whl"
    assert "does not have the hash" in mirrored.exec(["sh", "-c", script], packages=["*"]).stdout


def test_the_mirror_takes_no_upload(mirrored, index):
    assert (
        "serves only GET"
        in mirrored.exec(["sh", "-c", "curl -s -d secret ${PIP_INDEX_URL}tiny/"], packages=["*"]).stdout
    )
    assert not [seen for seen in index.seen if seen[2]]


@pytest.mark.full
def test_uv_works_unchanged_over_the_hosts_own_index(appliance):
    script = "pip install -q --target /tmp/lib uv && /tmp/lib/bin/uv -q run --no-project --with six python -c 'import six; print(six.PY3)'"
    assert appliance.exec(["sh", "-c", script], packages=["uv", "six"]).stdout == "True\n"


@pytest.mark.full
def test_a_project_in_c_fetches_its_dependency_in_setup(appliance):
    """The recipe in docs/policy.md."""
    with Site({"/answer.h": b"#define ANSWER 42\n"}) as site:
        found = appliance.grade(
            "return int(self.candidate.run(['sh', '-c', 'cc -I/env/include main.c -o main && ./main']).stdout)",
            files={"seed/main.c": '#include <stdio.h>\n#include <answer.h>\nint main(void) { printf("%d", ANSWER); }'},
            task={"image": "c"},
            workspace={"setup": [f"curl -fsS --create-dirs -o /env/include/answer.h {site.url}/answer.h"]},
            options=[
                "--policy",
                appliance.policy(setup={"egress": [{"host": "127.0.0.1", "port": site.port, "private": True}]}),
            ],
        )
    assert found["score"] == 42
