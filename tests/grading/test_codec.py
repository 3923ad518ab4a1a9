import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import runpy
from contextlib import suppress

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graders.sealing import records
from graders.sealing.codec import Decoder, Encoder, watch


class OnlyData:
    def export(self, *_):
        raise TypeError("not data")

    adopt = export

    def crosses_as_value(self, kind):
        return kind.__name__ not in ("Point", "OneSided")

    def find_record(self, *record):
        return records.find(*record, lambda _: True)


def cross(value):
    encoder = Encoder(OnlyData())
    text = json.dumps(encoder.encode(value))
    return Decoder(OnlyData(), list(map(bytearray, encoder.buffers))).decode(json.loads(text))


atoms = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
    st.fractions(),
    st.dates(),
)
data = st.recursive(
    atoms, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(atoms, inner), max_leaves=15
)


@given(data)
def test_plain_data_arrives_exactly(value):
    assert repr(cross(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        *(10**5000, 1 + 2j, range(1, 9, 2), decimal.Decimal("1.10"), datetime.timedelta(1, 2, 3), pathlib.Path("/a")),
        *({1: 2}.keys(), {1: 2}.items()),
        *({1, 2}, frozenset("a"), bytearray(b"a"), collections.deque([1]), collections.Counter("aab")),
        *(collections.defaultdict(list, a=[1]), collections.OrderedDict(b=1, a=2)),
        *(
            np.float32(1.5),
            np.float64(2),
            np.int8(3),
            np.bool_(True),
            np.str_("a"),
            pd.Timestamp("2027-01-02", tz="UTC"),
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_other_values_keep_their_type(value):
    assert cross(value) == value
    assert type(cross(value)) is type(value)


Colour = enum.Enum("Colour", "RED GREEN")
Level = enum.IntEnum("Level", "LOW HIGH")
Access = enum.Flag("Access", "READ WRITE")
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True, slots=True)
class Step:
    colour: Colour
    after: object = None


@pytest.mark.parametrize(
    "value", [Colour.RED, Level.HIGH, Access.READ | Access.WRITE, Pair(1, [2]), Step(Colour.GREEN, Step(Colour.RED))]
)
def test_records_keep_their_class(value):
    assert cross(value) == value
    assert type(cross(value)) is type(value)


def test_records_are_alike_only_with_the_same_members_and_the_same_methods(tmp_path):
    def shape(name, source):
        (tmp_path / name).write_text(f"import dataclasses, enum\n{source}")
        return records.shape(runpy.run_path(str(tmp_path / name), run_name="builtins_of_a_test")["A"])

    plain = "@dataclasses.dataclass\nclass A:\n    x: int\n"
    solver = plain + "    def solve(self): return helper()\n"
    assert shape("a.py", plain) == shape("b.py", plain + "# a comment")
    assert shape("c.py", solver) == shape("d.py", solver)
    assert shape("e.py", solver) != shape("f.py", solver + "helper = int")
    assert shape("g.py", "class A(enum.Enum): X = 1") != shape("h.py", "class A(enum.Enum): X = 2")


@given(data)
def test_all_text_is_found_however_it_is_wrapped(value):
    for wrapped in ([value, "needle"], {"needle": value}, np.array(["needle"]), Pair(value, pathlib.Path("needle"))):
        encoder = Encoder(OnlyData())
        node = json.loads(json.dumps(encoder.encode(wrapped)))
        decoder = Decoder(OnlyData(), list(map(bytearray, encoder.buffers)))
        decoder.decode(node)
        assert "needle" in decoder.texts


@pytest.mark.parametrize(
    "kind",
    [enum.Enum("OneSided", {"UP": "up"}, type=str), enum.StrEnum("OneSided", "UP"), enum.IntEnum("OneSided", "UP")],
)
def test_a_member_of_an_enum_that_one_side_defines_reads_as_it_did(kind):
    def uses(member):
        return member.name, member.value, str(member), repr(member), f"{member:>20}", json.dumps(member)

    assert cross(kind.UP) is kind.UP
    description = records.describe_member(kind.UP)
    del records._members[description]  # as on the other side
    arrived = records.member(*description)
    assert uses(arrived) == uses(kind.UP)
    assert arrived in {kind.UP.value}
    assert cross(arrived) is arrived


@pytest.mark.parametrize(
    ("value", "change"),
    [
        (np.array([1.0, np.nan]), lambda it: it.fill(0)),
        (np.array([[], {}], object), lambda it: it[0].append(1)),
        (np.full((400, 400), np.nan), lambda it: it.put(7, 0)),
        (bytearray(b"a"), lambda it: it.append(0)),
        (pd.DataFrame({"a": [1.0, None], "b": ["x", "y"]}), lambda it: it.pop("b")),
        (nx.Graph([(1, 2, {"weight": np.float64(1)})]), lambda it: it[1][2].update(weight=np.zeros(2))),
        ({"a": 1}, dict.clear),
    ],
)
def test_a_change_is_seen(value, change):
    has_changed = watch(value)
    cross(value)
    assert not has_changed()
    change(value)
    assert has_changed()


def test_sharing_and_cycles_survive():
    row = [1]
    row.append(row)
    first, second = cross([row, row])
    assert first is second is first[1]


def test_a_subclass_arrives_without_its_overrides():
    liars = [
        type("Liar", (base,), {"__eq__": lambda *_: True})(value)
        for base, value in ((int, 1), (float, 1), (str, "a"), (list, "a"))
    ]
    assert [type(each) for each in cross(liars)] == [int, float, str, list]
    assert cross(collections.namedtuple("Point", "x y")(1, 2)).y == 2


@pytest.mark.parametrize(
    "array",
    [
        np.arange(12.0).reshape(3, 4).T,
        np.zeros((0, 3)),
        np.array(5),
        np.array(["a", "bc"]),
        np.array([{}, [1]], object),
        np.ones(2, "i4,f8"),
        np.array(["2027"], "M8[D]"),
    ],
)
def test_arrays(array):
    arrived = cross(array)
    np.testing.assert_array_equal(arrived, array, strict=True)
    assert arrived.flags.writeable


def test_tables():
    columns = {
        "number": [1.5, None],
        "text": ["a", None],
        "mixed": pd.Series(["a", 1], dtype=object),
        "nullable": pd.array([1, None], "Int64"),
        "kind": pd.Categorical(["x", "y"], ordered=True),
        "when": pd.date_range("2027", periods=2, tz="Europe/Paris"),
    }
    frame = pd.DataFrame(columns)
    for table in (frame, frame.set_index(["text", "kind"]), frame[[]], frame[:0], frame[["number", "number"]]):
        pd.testing.assert_frame_equal(cross(table), table)
    pd.testing.assert_series_equal(cross(frame["kind"]), frame["kind"])


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
def test_graphs_keep_the_order_of_neighbours(kind):
    graph = kind(name="g")
    graph.add_nodes_from([1, 2, (3, "a")], colour="red")
    graph.add_weighted_edges_from([((3, "a"), 2, 1.0), (1, 2, 2.0), (1, 2, 3.0), (2, 2, 4.0)])
    arrived = cross(graph)
    assert type(arrived) is kind
    assert nx.utils.graphs_equal(arrived, graph)
    assert [list(nx.all_neighbors(arrived, node)) for node in graph] == [
        list(nx.all_neighbors(graph, node)) for node in graph
    ]


def test_an_array_of_pointers_cannot_be_made_from_bytes():
    node = ["library", "array", ["tuple", ["|O", ["tuple", [1], []], ["view", 0], False], []]]
    with pytest.raises(ValueError, match="do not match"):
        Decoder(OnlyData(), [bytearray(8)]).decode(node)


def test_only_listed_classes_can_be_built():
    with pytest.raises(KeyError):
        Decoder(OnlyData(), []).decode(["value", "os.getpid", None])


def test_depth_is_bounded():
    node = 1
    for _ in range(200):
        node = ["list", [node]]
    with pytest.raises(ValueError, match="deeper"):
        Decoder(OnlyData(), []).decode(node)


TAGS = [
    "list",
    "dict",
    "tuple",
    "set",
    "ref",
    "library",
    "array",
    "graph",
    "pandas",
    "bytes",
    "int",
    "value",
    "builtins.range",
]


@given(
    st.recursive(st.sampled_from([*TAGS, 0, 1, -1, None, {}]), lambda inner: st.lists(inner, max_size=4), max_leaves=12)
)
def test_any_node_decodes_to_data_or_raises_an_error_that_is_caught(node):
    with suppress(ValueError, TypeError, LookupError, AttributeError):
        assert type(Decoder(OnlyData(), [bytearray(8)]).decode(node)).__module__ == "builtins"
