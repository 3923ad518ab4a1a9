"""Changes to an input: to its bytes, or where it is JSON, mostly to its structure."""

import json
from contextlib import suppress

TOKENS = [
    *(
        b"\0",
        b"\xff",
        b"\r",
        b"\n",
        b"\r\n",
        b"\n\n",
        b" ",
        b"\t",
        b"\\",
        b'"',
        b"\\ud800",
        b"\xed\xa0\x80",
        b"\xc2\x85",
    ),
    *(b"[", b"]", b"{", b"}", b",", b":", b"/", b".", b"..", b"@", b"%", b"%00", b"#", b"?", b"-", b"\xef\xbc\x8f"),
    *(b"0", b"-1", b"65536", b"9" * 30, b"9" * 5000, b"1e999", b"NaN", b"null", b"[]", b"{}", b"[" * 900 + b"]" * 900),
]
VALUES = [
    None,
    True,
    0,
    1,
    -1,
    2,
    1 << 31,
    1 << 62,
    10**30,
    0.5,
    float("nan"),
    float("inf"),
    "",
    "a",
    "\0",
    "\ud800",
    [],
    {},
]


def mutate(chance, data, others):
    for _ in range(chance.choice((1, 1, 2, 4))):
        other = chance.choice(others)
        if chance.random() < 0.85:
            with suppress(ValueError, RecursionError):
                data = json.dumps(_reshape(chance, json.loads(data), json.loads(other))).encode()
                continue
        data = _splice(chance, data, other)
    return data


def _splice(chance, data, other):
    start, at = chance.randint(0, len(data)), chance.randint(0, len(other))
    end = start + chance.choice((0, 0, 1, 1, 2, 4, 16, 200))
    new = chance.choice(
        (b"", chance.randbytes(1), chance.choice(TOKENS), chance.choice(TOKENS), other[at : at + chance.randint(1, 60)])
    )
    return data[:start] + (data[start:end][:16] * 2000 if chance.random() < 0.02 else new) + data[end:]


def _places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _places(node[key])


def _reshape(chance, document, other):
    holder = [document]
    (parent, key), (donor, name) = chance.choice(list(_places(holder))), chance.choice(list(_places([other])))
    action = chance.random()
    if action < 0.1 and parent is not holder:
        del parent[key]
    elif action < 0.25 and isinstance(parent, dict):
        parent[str(name)] = donor[name]
    else:
        parent[key] = donor[name] if action < 0.6 else chance.choice(VALUES)
    return holder[0]
