"""NumPy, pandas and networkx values, taken apart into plain data. A library is imported only when one arrives."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import Callable
from typing import Any

GRAPHS = ("MultiDiGraph", "MultiGraph", "DiGraph", "Graph")
PANDAS_DTYPES = re.compile(r"U?Int(8|16|32|64)|Float(32|64)|boolean|str|string|period\[\w+(-\w+)?\]")


def _is(value: Any, module: str, *names: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in names))


class Array:
    name = "array"

    def take_apart(self, value: Any) -> tuple[Any, ...]:
        import numpy

        array = numpy.asarray(value)
        is_scalar = isinstance(value, numpy.generic)
        if array.dtype.hasobject:
            return None, array.shape, list(array.ravel()), is_scalar
        flat = numpy.ascontiguousarray(array).reshape(-1)
        data = memoryview(flat.view("u1")) if flat.nbytes else b""
        return numpy.lib.format.dtype_to_descr(array.dtype), array.shape, data, is_scalar

    def put_together(self, *parts: Any) -> Any:
        import numpy

        description, shape, data, is_scalar = parts
        if description is None:
            array = numpy.empty(len(data), object)
            for at, item in enumerate(data):
                array[at] = item
        else:
            dtype = numpy.lib.format.descr_to_dtype(description)
            if (
                dtype.hasobject
                or type(data) not in (bytes, bytearray)
                or math.prod(shape) * max(dtype.itemsize, 1) > max(len(data), 1)
            ):
                raise ValueError("an array's bytes do not match its type and shape")  # objects would be raw pointers
            array = numpy.frombuffer(data, dtype) if data else numpy.zeros(math.prod(shape), dtype)
        return array.reshape(shape)[()] if is_scalar else array.reshape(shape)

    def assign(self, target: Any, content: Any) -> None:
        if (target.shape, target.dtype) != (content.shape, content.dtype):
            raise ValueError("an array came back with another shape or type")
        target[...] = content


def _column(values: Any) -> tuple[Any, ...]:
    """Take apart a Series or flat Index, without its labels."""
    import numpy

    dtype = values.dtype
    if isinstance(dtype, numpy.dtype):
        return "numpy", values.to_numpy()
    if dtype.name == "category":
        return "category", values.array.codes, dtype.categories, bool(dtype.ordered)
    if zone := getattr(dtype, "tz", None):
        return "zoned", values.array.tz_convert(None).to_numpy(), getattr(zone, "key", None) or str(zone)
    items = values.array.to_numpy(object, na_value=None)
    name = dtype.name if PANDAS_DTYPES.fullmatch(dtype.name) else "object"
    return name, [item if item is None or not name.startswith("period") else str(item) for item in items]


def _from_column(kind: str, data: Any, *extra: Any) -> Any:
    import numpy
    import pandas

    if type(data) not in (list, numpy.ndarray):
        raise ValueError("a column is malformed")
    if kind == "category":
        return pandas.Categorical.from_codes(data, extra[0], ordered=extra[1])
    if kind == "zoned" and re.fullmatch(r"(?!dateutil)[\w+:/-]+", extra[0]):
        return pandas.DatetimeIndex(data).tz_localize("UTC").tz_convert(extra[0]).array
    if kind == "numpy":
        return data
    if kind == "object" or PANDAS_DTYPES.fullmatch(kind):
        return pandas.array(data, dtype=kind)
    raise ValueError("a column has an unknown type")


class Pandas:
    name = "pandas"

    def take_apart(self, value: Any) -> tuple[Any, ...]:
        import pandas

        if isinstance(value, pandas.DataFrame):
            return "frame", value.index, value.columns, [_column(column) for _, column in value.items()]
        if isinstance(value, pandas.Series):
            return "series", value.index, value.name, _column(value)
        if isinstance(value, pandas.RangeIndex):
            return "range", range(value.start, value.stop, value.step), value.name
        if isinstance(value, pandas.MultiIndex):
            return "levels", [value.get_level_values(level) for level in range(value.nlevels)]
        if isinstance(value, pandas.Index):
            return "index", value.name, _column(value)
        if value is pandas.NA or value is pandas.NaT:
            return "missing", value is pandas.NA
        return "scalar", _column(pandas.Series([value]))

    def put_together(self, *parts: Any) -> Any:
        import pandas

        def series(column: Any) -> Any:
            data = _from_column(*column)
            return pandas.Series(data, dtype=data.dtype)

        form, first, *rest = parts
        if form in ("frame", "series") and not all(
            isinstance(axis, pandas.Index) for axis in [first, *rest][: 2 if form == "frame" else 1]
        ):
            raise ValueError("a table's labels are malformed")
        if form == "frame":
            frame = pandas.DataFrame(dict(enumerate(map(series, rest[1]))), index=None if rest[1] else first)
            return frame.set_axis(first).set_axis(rest[0], axis=1)
        if form == "series":
            return series(rest[1]).set_axis(first).rename_axis(first.names).rename(_label(rest[0]))
        if form == "range":
            return pandas.RangeIndex.from_range(first, _label(rest[0]))
        if form == "levels":
            return pandas.MultiIndex.from_arrays(first)
        if form == "index":
            values = series(rest[0])
            return pandas.Index(values.array, dtype=values.dtype, name=_label(first), tupleize_cols=False)
        if form == "missing":
            return pandas.NA if first else pandas.NaT
        return series(first)[0]

    def assign(self, target: Any, content: Any) -> None:
        if not _is(target, "pandas", "DataFrame", "Series") or target.ndim != content.ndim:
            raise ValueError("a table came back as another type")
        target.__init__(content)


def _label(name: Any) -> Any:
    if callable(name):
        raise ValueError("a label is malformed")
    return name


class Graph:
    name = "graph"

    def take_apart(self, value: Any) -> tuple[Any, ...]:
        # Adjacency and not an edge list, because algorithms break ties in the order of neighbours.
        def copied(neighbours: Any) -> Any:
            if value.is_multigraph():
                return {other: {key: dict(data) for key, data in edges.items()} for other, edges in neighbours.items()}
            return {other: dict(data) for other, data in neighbours.items()}

        form = next(name for name in GRAPHS if _is(value, "networkx", name))
        nodes = {node: dict(data) for node, data in value.nodes.items()}
        incoming = {node: list(others) for node, others in value.pred.items()} if value.is_directed() else None
        return (form, dict(value.graph), nodes, {node: copied(each) for node, each in value.adj.items()}, incoming)

    def put_together(self, *parts: Any) -> Any:
        import networkx

        graph = getattr(networkx, GRAPHS[GRAPHS.index(parts[0])])()
        self._fill(graph, *parts[1:])
        return graph

    def _fill(self, graph: Any, attributes: Any, nodes: Any, adjacency: Any, incoming: Any) -> None:
        graph.graph.update(dict.items(attributes))
        graph.add_nodes_from(dict.items(nodes))
        for node, neighbours in dict.items(adjacency):
            for other, data in dict.items(neighbours):
                keyed = (
                    [(key, dict(each)) for key, each in dict.items(data)] if graph.is_multigraph() else [(dict(data),)]
                )
                graph.add_edges_from((node, other, *rest) for rest in keyed)
        # Moving each neighbour to the end restores their order, and can add or remove nothing.
        table, order = (graph._pred, incoming) if graph.is_directed() else (graph._adj, adjacency)
        for node, others in dict.items(order):
            for other in others:
                table[node][other] = table[node].pop(other)

    def assign(self, target: Any, content: Any) -> None:
        parts = self.take_apart(content)
        target.clear()
        self._fill(target, *parts[1:])


KINDS: dict[str, Array | Pandas | Graph] = {"array": Array(), "pandas": Pandas(), "graph": Graph()}


def kind_of(value: Any) -> Array | Pandas | Graph | None:
    if _is(value, "numpy", "ndarray", "generic") or _is(value, "jax", "Array"):
        return None if _is(value, "numpy.ma", "MaskedArray") else KINDS["array"]
    if _is(value, "pandas", "DataFrame", "Series", "Index", "Timestamp", "Timedelta") or type(value).__name__ in (
        "NAType",
        "NaTType",
    ):
        return KINDS["pandas"]
    return KINDS["graph"] if _is(value, "networkx", "Graph") else None


def watch_array(value: Any) -> Callable[[], bool] | None:
    """Return a quick way to see a change, for NumPy's scalars and large arrays. NumPy copies those in half the time."""
    if _is(value, "numpy", "generic"):
        return lambda: False
    if (
        not _is(value, "numpy", "ndarray")
        or value.dtype.hasobject
        or value.nbytes < 1 << 20
        or not value.flags.c_contiguous
    ):
        return None
    words = value.reshape(-1).view("u8" if value.nbytes % 8 == 0 else "u1")
    copy = words.copy()
    return lambda: not (words == copy).all()


def texts(value: Any) -> list[Any]:
    """Return the text in an array, which arrives as bytes in an encoding of NumPy's."""
    if _is(value, "numpy", "ndarray", "generic") and value.dtype.kind in "USV":
        return [each if isinstance(each, (str, bytes)) else str(each) for each in value.reshape(-1).tolist()]
    return []
