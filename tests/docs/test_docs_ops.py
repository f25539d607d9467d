"""The tables of ops in ops.md, operands.md and protocol.md are the library's descriptions."""

import ctypes as c
import itertools
import re

import pytest
from harness import BUILD, ROOT, run

ROLES = ("read", "written", "updated", "indices", "counts")
STRIDES = ("dense", "rows", "matrix", "any")
KINDS = ("integer", "real", "flag")
TYPES = [
    "f32",
    "f16",
    "bf16",
    "int8",
    "uint8",
    "int32",
    "int64",
    "qint8",
    "mxfp8",
    "mxfp8_e5m2",
    "mxfp4",
    "bool",
    "qint4",
    "qint8_g32",
    "fp8",
    "hif8",
]
QUANTISED = [*TYPES[7:11], *TYPES[12:]]
GROUPS = {
    "any": TYPES,
    "plain": [*TYPES[:7], "bool"],
    "integer": TYPES[3:7],
    "float": TYPES[:3],
    "quantised": QUANTISED,
    "quantised but hif8": QUANTISED[:-1],
}


class Operand(c.Structure):
    _fields_ = [
        *[("name", c.c_char_p), ("role", c.c_int), ("dtypes", c.c_uint64)],
        *[("strides", c.c_int), ("optional", c.c_bool), ("may_alias", c.c_uint32)],
        *[("bound", c.c_uint32 * 2), ("type_of", c.c_uint32)],
    ]


class Param(c.Structure):
    _fields_ = [
        *[("name", c.c_char_p), ("kind", c.c_int), ("usual", c.c_double)],
        *[("least", c.c_double), ("most", c.c_double), ("choices", c.POINTER(c.c_char_p))],
    ]


def types_text(mask):
    words = [name for bit, name in enumerate(TYPES, 1) if mask >> bit & 1]
    for group, members in GROUPS.items():
        if set(members) <= set(words):
            words = [word for word in words if word not in members] + [group]
    return ", ".join(words)


@pytest.fixture(scope="module")
def ops():
    """Each op's name, operands and parameters."""
    path = BUILD / "lib" / "libdevclient.so"
    if "libasan" in run("ldd", path).stdout:
        pytest.skip("a plain Python cannot load a library that has the sanitizers")
    library = c.CDLL(str(path))
    library.dev_op_next.restype, library.dev_op_name.restype = c.c_void_p, c.c_char_p

    def each(function, kind, op):
        function.restype = c.POINTER(kind)
        found = (function(op, c.c_size_t(i)) for i in itertools.count())
        return [pointer.contents for pointer in itertools.takewhile(bool, found)]

    op, listed = c.c_void_p(), []
    while op := c.c_void_p(library.dev_op_next(op)):
        parts = each(library.dev_op_operand, Operand, op), each(library.dev_op_param, Param, op)
        listed.append((library.dev_op_name(op).decode(), *parts))
    return listed


def described(ops):
    for name, operands, params in ops:
        for info in operands:
            role = ROLES[info.role] + ", optional" * info.optional
            aliases = [each.name for i, each in enumerate(operands) if info.may_alias >> i & 1]
            role += f", may be `{b'` or `'.join(aliases).decode()}`" * bool(aliases)
            shared = info.type_of and f"as `{operands[info.type_of].name.decode()}`"
            cells = role, shared or types_text(info.dtypes), STRIDES[info.strides]
            yield f"| `{name}` | `{info.name.decode()}` | {' | '.join(cells)} |"
        for info in params:
            choices = itertools.takewhile(bool, info.choices) if info.choices else ()
            values = ", ".join(f"`{choice.decode()}`" for choice in choices) or KINDS[info.kind]
            values += f"; 0 stands for {info.usual:g}" * bool(info.usual)
            yield f"| `{name}` | `{info.name.decode()}` | {values} |"


def test_the_tables_are_the_descriptions(ops):
    page, tables = ((ROOT / "docs" / name).read_text() for name in ("ops.md", "operands.md"))
    rows = list(described(ops))
    assert sorted(re.findall(r"^\| `\w+` \| `\w+` \|.*", tables, re.M)) == sorted(rows)
    assert set(re.findall(r"^\| `(\w+)` \| out\b", page, re.M)) == {r.split("`")[1] for r in rows}


def test_the_protocol_lists_each_op(ops):
    page = (ROOT / "docs" / "protocol.md").read_text()
    page = re.sub(r" \(\d [^)]*\)", "", page)  # the numbers of a choice
    codes = itertools.chain(range(16, 32), itertools.count(64))
    for code, (name, operands, params) in zip(codes, ops, strict=False):
        inputs = ", ".join(info.name.decode() for info in operands[1:])
        words = [p.name.decode() + " (real)" * (p.kind == KINDS.index("real")) for p in params]
        row = f"| {code} | {name} | out | {inputs} | {', '.join(words)} |"
        assert row.replace("  ", " ") in page
