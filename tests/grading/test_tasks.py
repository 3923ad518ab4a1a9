"""P8: a task is untrusted input."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import BadInput
from appliance.tasks import editable, loading, snapshot
from tests.support.appliance import write_files

HEAD = "task: {name: t, description: d}\n"


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path, {"outside/secret": "canary"})
    return write_files(tmp_path / "task", {"task.yaml": HEAD, "eval/grader.py": "", "eval/key": "", "main.py": ""})


def split(folder, *overrides, **origin):
    return snapshot.take(loading.load(folder, overrides), folder.parent / "out", **origin)


def test_precedence_and_unused_keys(folder):
    text = (
        HEAD
        + "preset: base.yaml\ngrader: {timeout: 2}\nrun: {session: tmux}\nagents:\n  gateway: {port: 1}\nworkspace:\n"
    )
    write_files(
        folder, {"task.yaml": text, "base.yaml": "grader: {timeout: 1, direction: minimize}\nagents: {count: 5}"}
    )
    task = loading.load(
        folder, ["agents.count=3", "task.tips=mind: the # sign", "grader.args.sizes=[1, 2]", "task.name=2027"]
    )
    grader = task.config.grader
    assert (grader.timeout, grader.direction, grader.args, task.config.agents.count) == (
        2,
        "minimize",
        {"sizes": [1, 2]},
        3,
    )
    assert (task.config.task.tips, task.config.task.name, task.unused) == (
        "mind: the # sign",
        "2027",
        ["run.session", "agents.gateway"],
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("grader.timout=1", "the override grader.timout: .*did you mean `timeout`"),
        ("grader.direction=up", "'maximize' or 'minimize'"),
        ("grader.type=function", "entrypoint"),
        ("agents.count", "not an override"),
        ("grader.private=[../outside]", "leads outside"),
        ("grader.private=[missing]", "does not exist"),
        ("workspace.repo_path=../outside", "give --repo"),
        ("workspace.repo_path=/etc", "leads outside"),
        ("workspace.repo_path=eval", "itself private"),
        ("preset=../outside/secret", "leads outside"),
    ],
)
def test_a_fault_names_its_cause(folder, override, message):
    with pytest.raises(BadInput, match=message):
        split(folder, override)


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("seed", "../outside"),
        ("seed", "eval"),
        ("stolen", "../outside/secret"),
        ("stolen", "eval/key"),
        ("eval/more", "../../outside"),
        ("grader/key", "../eval/key"),
        ("eval/loop", "."),
    ],
)
def test_no_link_leads_out_of_the_task_or_into_what_is_private(folder, link, target):
    (folder / link).parent.mkdir(exist_ok=True)
    (folder / link).symlink_to(target)
    with pytest.raises(BadInput):
        split(folder)


def test_a_pipe_is_refused_rather_than_read(folder):
    os.mkfifo(folder / "pipe")
    with pytest.raises(BadInput, match="not a regular file"):
        split(folder)


def test_the_seed_has_nothing_private_even_when_it_is_the_whole_folder(folder):
    write_files(
        folder,
        {
            "data/answers.csv": "",
            "data/train.csv": "",
            "grader/g.py": "",
            ".gitignore": ".env",
            ".env": "",
            ".git/config": "",
        },
    )
    taken, seed = split(folder, "grader.private=[data/answers.csv]")
    assert sorted(seed.files) == [".gitignore", "data/train.csv", "main.py"]
    assert taken.hidden
    assert sorted(path.name for path in (taken.folder / "private").rglob("*")) == [
        "answers.csv",
        "eval",
        "grader.py",
        "key",
    ]


@pytest.mark.parametrize(
    ("files", "override", "is_hidden"),
    [
        ({"grader/pyproject.toml": "", "grader/src/judge.py": ""}, "grader.args.program=main.py", False),
        ({"grader/src/judge/question.txt": ""}, "grader.timeout=1", True),
        ({}, "grader.args.question=why", True),
        ({}, "grader.args.inputs=[1]", True),
        ({}, "task.mounts=[{source: /srv, name: data, roles: [grader, candidate]}]", True),
        ({"eval/key": ""}, "grader.show_candidate_output=true", False),
    ],
)
def test_private_data_is_hidden_wherever_it_is_kept(folder, files, override, is_hidden):
    (folder / "eval/key").unlink()
    assert split(write_files(folder, files), override)[0].hidden == is_hidden


def test_another_repository_gives_one_commits_tracked_files(folder):
    repository = folder.parent
    git = ["git", "-C", repository, "-c", "user.name=a", "-c", "user.email=a@a.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "one"]):
        subprocess.run([*git, *words], check=True)
    write_files(repository, {"outside/secret": "edited", "untracked": ""})
    _, seed = split(folder, repository=repository)
    assert [(entry.path, entry.content) for entry in seed.files.values()] == [("outside/secret", b"canary")]
    assert {"untracked (not committed)", "task/eval/key (part of the task)"} <= set(seed.left_out)


def test_a_task_cannot_widen_the_policy_or_name_a_class(appliance):
    assert (
        "cannot widen"
        in appliance.cli("validate", appliance.task(policy={"candidate": {"egress": [{"host": "*"}]}}), code=2).stderr
    )
    assert "no harness" in appliance.cli("run", appliance.task(agents={"runtime": "os:system"}), code=2).stderr
    assert (
        "no image named"
        in appliance.cli("validate", appliance.task(task={"image": "localhost/other:1"}), code=2).stderr
    )


@pytest.mark.parametrize(
    ("pattern", "covered", "others"),
    [
        ("*.py", "a.py", "d/a.py a.pyc x.py/secret"),
        ("src", "src/a src/d/b", "srcs a/src"),
        ("./src/**/*.c", "src/a.c src/d/e/b.c", "a.c"),
        ("src/**", "src/a/b", "a"),
    ],
)
def test_editable_patterns(pattern, covered, others):
    assert editable.frozen([*covered.split(), *others.split()], [pattern]) == others.split()


@given(st.lists(st.text("ab", min_size=1, max_size=2), min_size=1, max_size=4).map("/".join))
def test_a_path_is_covered_by_itself_and_by_everything(path):
    assert editable.frozen([path], [path]) == editable.frozen([path], ["**"]) == editable.frozen([path], []) == []
    assert editable.frozen([path], [f"c{path}"]) == [path]
