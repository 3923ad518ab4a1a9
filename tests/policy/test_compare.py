from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.documents import Document
from appliance.errors import BadInput
from appliance.policy import compare, files, globs, hosts
from appliance.policy.decide import Grant
from appliance.policy.model import Policy

DEFAULT = files.load("default")
patterns = st.text("ab*", min_size=1, max_size=4)
destinations = st.fixed_dictionaries(
    {
        "host": st.sampled_from(["*", "*.org", "*.a.org", "b.a.org", "a.org"]),
        "port": st.sampled_from([1, 2]),
        "private": st.booleans(),
    }
)
overlays = st.fixed_dictionaries(
    {
        "runtime": st.sampled_from(["runc", "runsc"]),
        "harness": st.fixed_dictionaries(
            {
                "limits": st.fixed_dictionaries({"pids": st.integers(8, 10)}),
                "models": st.fixed_dictionaries(
                    {
                        "allow": st.lists(patterns, max_size=3),
                        "budget": st.fixed_dictionaries({"usd": st.sampled_from([None, 0, 5])}),
                    }
                ),
                "egress": st.lists(destinations, max_size=3),
                "packages": st.lists(st.sampled_from(["*", "a*", "ab", "ab==1", "ab==2"]), max_size=2),
            }
        ),
    }
)


def overlay(data):
    return Document(data, {(): "task.yaml"})


policies = overlays.map(lambda data: overlay(data).over(overlay(DEFAULT.model_dump(mode="json"))).validate(Policy))


def permissions(policy):
    grant = Grant("harness", policy.harness)
    found = {name for name in ("a", "b", "ab", "ba", "aab", "abab", "bab") if grant.model(name).allowed}
    places = [
        (h, p, private) for h in ("a.org", "b.a.org", "c.org", "d.com") for p in (1, 2) for private in (False, True)
    ]
    found |= {place for place in places if grant.host(*place[:2], private=place[2]).allowed}
    return found | {(n, v) for n in ("ab", "ac", "z") for v in "12" if grant.package_file(n, v, None)}


@given(patterns, patterns, st.text("ab", max_size=7))
def test_an_intersection_matches_exactly_what_both_patterns_do(first, second, text):
    both = globs.matches(first, text) and globs.matches(second, text)
    assert any(globs.matches(each, text) for each in globs.intersect(globs.check(first), globs.check(second))) == both


@given(policies, policies)
def test_a_meet_permits_exactly_what_both_do(first, second):
    met = compare.meet(first, second)
    assert permissions(met) == permissions(first) & permissions(second)
    assert all(change.direction == "narrower" for side in (first, second) for change in compare.changes(side, met))


@given(policies, overlays)
def test_a_task_can_never_widen_a_policy(policy, wanted):
    try:
        narrowed = files.narrow(policy, overlay(wanted))
    except BadInput as refusal:
        assert "cannot widen" in str(refusal)
    else:
        assert permissions(narrowed) <= permissions(policy)
        assert narrowed.harness.limits.pids <= policy.harness.limits.pids
        assert (policy.runtime, narrowed.runtime) != ("runsc", "runc")


@pytest.mark.parametrize(
    "wanted",
    [
        {"grader": {"allow_shared": True}},
        {"harness": {"limits": {"memory": "64g"}}},
        {"harness": {"models": {"budget": {"usd": None}}}},
        {"candidate": {"forwards": {"db": {"host": "a.org", "port": 5432}}}},
        {"runtime": "runc"},
        {"extends": "research"},
        {"mounts": ["/"]},
    ],
)
def test_each_way_of_widening_is_refused(wanted):
    with pytest.raises(BadInput):
        files.narrow(files.load("strict"), overlay(wanted))


@pytest.mark.parametrize(
    "spelling",
    [
        "127.0.0.1",
        "127.1",
        "2130706433",
        "0x7f000001",
        "0177.0.0.1",
        "[::ffff:7f00:1]",
        "127.0.0.1.",
        "\uff11\uff12\uff17.0.0.1",
    ],
)
def test_every_spelling_of_an_address_becomes_one(spelling):
    assert hosts.canonical(spelling) == "127.0.0.1"


@pytest.mark.parametrize(
    "address",
    "0.0.0.0 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 240.0.0.1 192.0.0.9 "  # noqa: SIM905
    ":: ::1 fe80::1 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1".split(),
)
def test_special_addresses_are_not_public(address):
    assert not hosts.is_public(ip_address(address))


def test_the_hosts_own_address_is_not_public():
    address = ip_address("93.184.216.34")
    assert hosts.is_public(address)
    assert not hosts.is_public(address, own={address})


@pytest.mark.parametrize(
    "name", ["", "a b", "a..b", "a.org:1", "user@a.org", "a.org/x", "a.org\n", "*.a.org", "a\0.org"]
)
def test_what_is_not_a_name_is_refused(name):
    with pytest.raises(ValueError):
        hosts.canonical(name)
