"""A pickle can run any code. Once the candidate may have supplied one, only plain data is unpickled."""

from __future__ import annotations

import copyreg
import sys
from typing import Any

from graders.sealing import callers, files, notes

SCALARS = ("bool", "bool_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
SCALARS += ("float16", "float32", "float64", "complex64", "complex128", "str_")  # type: ignore[assignment]
# Written in C, safe with any arguments, and making only data whose attributes a pickle cannot set.
PLAIN = {
    "builtins": ("set", "frozenset", "complex", "bytearray", "range", "slice"),
    "collections": ("deque",),
    "datetime": ("date", "time", "datetime", "timedelta", "timezone"),
    "numpy": ("array", "frombuffer", *SCALARS),
}


def check(module: str, name: str) -> None:
    if name in PLAIN.get(module, ()) or not any(map(notes.has, (notes.SAID, notes.KNOWN, notes.OPENED))):
        return
    # A pickle is the grader's own if a private file is open and no scratch file is, or if it passes between
    # the grader's processes.
    is_own = {path.split("/")[1] for path in files.open_paths()} & {"input", "tmp"} == {"input"}
    if not is_own and callers.package_of(callers.caller(sys._getframe(), "pickle")) != "multiprocessing":
        notes.refuse("it unpickles a class after reading the candidate's text or files; use plain data, arrays or JSON")


def simplify_arrays() -> None:
    """Have NumPy's values pickled with PLAIN's names. NumPy's own way lets a pickle forge pointers."""
    numpy = vars(sys.modules["numpy"])
    if "ndarray" in numpy and numpy["ndarray"] not in copyreg.dispatch_table:
        copyreg.pickle(numpy["ndarray"], _reduce_array)
        for kind in filter(None, map(numpy.get, SCALARS)):
            copyreg.pickle(kind, lambda scalar: (type(scalar), (scalar.item(),)))


def _reduce_array(array: Any) -> Any:
    numpy = sys.modules["numpy"]
    if array.dtype.kind in "OV" or (array.ndim > 1 and not array.size):
        return array.__reduce__()
    if not array.ndim or not array.size:
        return numpy.array, (array.tolist(), array.dtype.str)
    return numpy.frombuffer, (bytearray(array.tobytes()), (array.dtype.str, array.shape[1:]))
