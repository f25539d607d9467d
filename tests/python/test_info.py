"""The extension reads each info struct by its class's annotations, so the two must agree."""

import re
import typing
from pathlib import Path

import pytest

from devclient import _info

ROOT = Path(__file__).parents[2]
HEADERS = ROOT / "client/include/devclient.h", ROOT / "proto/devclient_types.h"
CLASSES = [each for each in vars(_info).values() if hasattr(each, "__dataclass_fields__")]

PLAIN = {str: "const char *", int: "uint64_t", bool: "bool", _info.DTypeName: "dev_dtype_t"}


def struct_of(kind):
    return kind.__doc__.rstrip(".")


def members(struct):
    """The type and name of each, but for a leading `size`."""
    text = re.sub(r"/\*.*?\*/", "", "".join(map(Path.read_text, HEADERS)), flags=re.S)
    for declaration in re.search(rf"\{{([^{{}}]*)\}} {struct};", text)[1].split(";")[:-1]:
        kind, names = re.fullmatch(r"\s*(.*?) ?(\w+(?:, \*?\w+)*)", declaration).groups()
        yield from ((kind, name) for name in re.findall(r"\w+", names) if name != "size")


@pytest.mark.parametrize("kind", CLASSES)
def test_a_class_has_the_layout_of_its_struct(kind):
    declared = members(struct_of(kind))
    for name, annotation in kind.__annotations__.items():
        if typing.get_origin(annotation) is list:
            assert next(declared)[0] == "size_t"
            expected = f"const {struct_of(annotation.__args__[0])} *const *"
        elif typing.get_origin(annotation) is tuple:
            assert next(declared) == ("uint32_t", "rank")
            expected = "const int64_t *"
        else:
            expected = PLAIN[annotation]
        assert next(declared) == (expected, name)
    assert not list(declared)
