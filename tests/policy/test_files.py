import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance import documents
from appliance.errors import BadInput
from appliance.policy import files, units
from appliance.policy.decide import Grant
from tests.support.appliance import ROOT, write_files


@pytest.fixture
def load(tmp_path):
    def load(text, **others):
        write_files(tmp_path, {"p.yaml": text, **{name.replace("_", "."): each for name, each in others.items()}})
        return files.load(str(tmp_path / "p.yaml"))

    return load


def test_a_file_changes_only_what_it_names(load):
    policy = load(
        "extends: team.yaml\nharness: {limits: {memory: 512MiB}}",
        team_yaml="extends: strict\nharness: {limits: {pids: 9}}",
    )
    assert (policy.runtime, policy.harness.limits.pids, policy.harness.limits.memory) == ("runsc", 9, 512 << 20)
    assert load("{}").digest == files.load("default").digest != policy.digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "harness:\n  limits:\n    memroy: 1g",
            r"p.yaml:3: harness.limits.memroy: unknown key; did you mean `memory`\?",
        ),
        ("harness:\n  egress:\n    - {host: a.org, prot: 1}", r"p.yaml:3: .*did you mean `port`"),
        ("runtime: runc\n\nruntime: runsc", "p.yaml:3: runtime is repeated; merge it with line 1"),
        ("harness: {limits: {memory: 512}}", "p.yaml:1: .* is 512 bytes"),
        ("harness: {limits: {time: soon}}", "not a duration"),
        ("harness: {egress: [{host: 'https://a.org'}]}", "give no scheme"),
        ("harness: {egress: [{host: 'a*.org'}]}", "wildcard"),
        ("harness: {models: {allow: gpt-5}}", "expected a list"),
        ("harness: {forwards: {ssh: {host: a.org, port: 22}}}", "set `listen`"),
        ("harness:\n\tlimits: {}", "p.yaml:2: .*not tabs"),
        ("extends: p.yaml", "circle"),
        ("extends: nowhere", "p.yaml:1: extends: .*the presets are"),
        ("retention: 3d", "only the host policy"),
        ("# nothing", "is empty"),
        ("runtime:\u00a0runc\nharness: {}", "no-break spaces"),
        ("- a", "found a list"),
        ("a: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("a: &a [1, *a]", "names no anchor"),
        ("a: " + "[" * 5000, "depth"),
        ("#" * 300_000, "larger than"),
        ("a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)), "expands past"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_reported_with_its_place(load, text, message):
    with pytest.raises(BadInput, match=message):
        load(text)


def test_a_fault_in_an_extended_file_names_that_file(load):
    with pytest.raises(BadInput, match=r"team\.yaml:2"):
        load("extends: team.yaml", team_yaml="\nruntim: runc")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load("# é\r\nruntime: runsc\r\n".encode(encoding)) == load("runtime: runsc")


@pytest.mark.parametrize(
    ("text", "size"), [("512MiB", 512 << 20), ("2g", 2 << 30), ("1.5 GB", 1_500_000_000), ("4Gi", 4 << 30)]
)
def test_sizes(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2 hours", 7200), (45, 45), ("1.5m", 90)])
def test_durations(text, seconds):
    assert units.parse_duration(text) == seconds


@given(st.integers(1, 10**9))
def test_units_survive_printing(number):
    assert units.parse_size(units.format_size(number)) == number == units.parse_duration(units.format_duration(number))


@given(st.text("ab:-[]{}&*!|>'\"#?, \n1.", max_size=40))
def test_any_text_parses_or_is_explained(text):
    try:
        _, places = documents.parse(text.encode(), "f")
        assert places[()] == "f"
    except BadInput as error:
        assert str(error).startswith("f")


def test_a_lock_file_pins_versions_and_hashes(load):
    lock = f"# comment\nNumPy==2.1 ; python_version > '3' \\\n  --hash=sha256:{'a' * 64}\nsix==1.16.0\n"
    toml = f"[[package]]\nname = 'idna'\nversion = '3.1'\nwheels = [{{hash = 'sha256:{'c' * 64}'}}]"
    grant = Grant(
        "harness", load("harness: {packages: [{lock: r.txt}, {lock: uv.lock}]}", r_txt=lock, uv_lock=toml).harness
    )
    assert grant.package_file("numpy", "2.1.0", "a" * 64)
    assert grant.package_file("six", "1.16", None)
    assert grant.package_file("idna", "3.1", "c" * 64)
    assert not grant.package_file("numpy", "2.1", "b" * 64)
    assert not grant.package_file("six", "1.17.0", None)


def test_the_schema_accepts_the_presets_and_rejects_a_typo():
    for preset in files.PRESETS:
        jsonschema.validate(documents.read(ROOT / "policies" / f"{preset}.yaml").data, files.schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"harness": {"limits": {"memroy": "1g"}}}, files.schema())


@pytest.mark.parametrize(
    "ask",
    [
        lambda grant: grant.model("gpt-5"),
        lambda grant: grant.provider_tool("web_search"),
        lambda grant: grant.host("::1", 81, private=True),
        lambda grant: grant.package("numpy"),
    ],
)
def test_the_line_that_a_refusal_prints_allows_it(load, ask):
    refused = ask(Grant("grader", load("{}").grader))
    assert not refused.allowed
    assert ask(Grant("grader", load(refused.remedy).grader)).allowed
