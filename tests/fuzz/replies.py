"""A candidate's reply to a stand-in. Whatever it is, the grader gets a value, a refusal or the candidate's error."""

import collections
import datetime
import decimal
import fractions
import json
import socket
import types
import warnings
from contextlib import contextmanager, suppress
from unittest import mock

import networkx as nx
import numpy as np
import pandas as pd

from graders import places
from graders.sealing import CandidateError, Unsealable, notes, wire
from graders.sealing.codec import Encoder
from graders.sealing.remote import Remote
from graders.sealing.wire import Wire

COLUMNS = {"n": [1.5, None], "i": pd.array([1, None], "Int64"), "c": pd.Categorical(["x", "y"])}
VALUES = [
    [1, 10**30, "a", b"b", bytearray(b"c"), {1: {2}}, frozenset("a"), collections.namedtuple("P", "x y")(1, 2)],
    [collections.Counter("a"), collections.deque([1]), collections.defaultdict(list), range(3), slice(1), 1j],
    [decimal.Decimal("1.1"), fractions.Fraction(1, 3), datetime.date(2027, 1, 2), datetime.timedelta(1)],
    *(np.arange(2.0), np.array([{}, [1]], object), np.ones(1, "i8,f8"), np.float64(1), np.array(["ab", "c"])),
    *(pd.DataFrame(COLUMNS), pd.DataFrame(COLUMNS).set_index(["n", "c"])["i"]),
    *(pd.Series(pd.date_range("2027", periods=2, tz="UTC")), pd.period_range("2027", periods=2, freq="D")),
    *(nx.path_graph(2), nx.MultiDiGraph([(1, 2)])),
]
MINE = ["solution", "Mine", [["builtins", "ValueError", []]]]
# No path is an output, so no file may land, and every argument is one.
SETTINGS = {"entrypoint": None, "show": None, "carry_changes": True, "seed_modules": ()}


def arguments():
    return [[1], {"a": 1}, np.zeros(2), types.SimpleNamespace(size=1), len, pd.Series([1.0, 2.0]), nx.Graph()]


def encoded(value):
    """With the buffers written in, so that they are mutated too."""
    encoder = Encoder(types.SimpleNamespace(crosses_as_value=lambda _: False), [object()] * len(arguments()))
    return {"value": encoder.encode(value), "buffers": [bytes(each).hex() for each in encoder.buffers]}


SEEDS = [
    json.dumps(reply).encode()
    for reply in (
        *map(encoded, VALUES),
        {
            "value": ["list", [["handle", 1, "solution:Box", "__call__ __eq__"], ["lent", 0], ["ref", 0]]],
            "files": ["/tmp/a"],
            "buffers": ["00"],
        },
        {"value": ["error type", MINE], "raise": [MINE, "text", None]},
        {"value": None, "changed": [[0, ["list", [2]]], [1, ["dict", ["b"], [2]]], [3, ["dict", ["size"], [2]]]]},
        *(
            {**each, "changed": [[at, each["value"]]], "value": 1}
            for at, each in ((2, encoded(np.ones(2))), (5, encoded(pd.Series([3.0]))), (6, encoded(nx.path_graph(2))))
        ),
        {"use": ["tuple", [1, "__call__", ["list", ["abc"]], ["dict", [], []]], []]},
        {"value": ["record", "a", "B", "0", [1]], "named": ["/tmp/a"], "altered": True},
        {"value": ["member", ["Way", "UP", "up", False, True]]},
        {"defines": ["a", "B", "0", ["C"]]},
    )
]


@contextmanager
def checker(folder):
    def check(data):
        buffers = []
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            buffers = list(map(bytes.fromhex, json.loads(data)["buffers"]))
        sizes = b"".join(len(each).to_bytes(8, "big") for each in buffers)
        head = wire.HEADER.pack(len(data), sum(map(len, buffers)), len(buffers))
        ours, theirs = socket.socketpair()
        with ours, theirs, suppress(BlockingIOError):
            theirs.setblocking(False)
            theirs.sendall(b"".join((head, sizes, data, *buffers)))
            theirs.shutdown(socket.SHUT_WR)
            with mock.patch.object(Wire, "dial", lambda *_: Wire(ours)):
                try:
                    Remote(b"", None).call("call", None, (), *arguments())
                except Unsealable:
                    pass
                except Exception as error:
                    if not hasattr(error, "from_candidate"):
                        raise
                    assert isinstance(error, CandidateError) or b'"raise"' in data

    with (
        mock.patch.object(places, "NOTES", str(folder)),
        mock.patch.object(notes, "settings", lambda: SETTINGS),
        mock.patch.object(notes, "add"),
        mock.patch.object(notes, "flag"),
        mock.patch.object(notes, "mark"),
        mock.patch("os.getpid", lambda: 0),  # so that lent objects have small numbers
        mock.patch("sys.addaudithook"),  # one for each Remote, which could never be removed
        mock.patch("graders.sealing.files.unsent", lambda _: []),
        warnings.catch_warnings(action="ignore"),
    ):
        yield check
