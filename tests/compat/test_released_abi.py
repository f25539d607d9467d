"""libdevclient keeps each release's functions, structs, enums, macros and soname."""

import re
import shutil

import abi
import pytest
from baselines import HEADER, LIBRARY, each_release
from consumer import must


def record(folder):
    shutil.copy(HEADER, folder)
    abi.describe(LIBRARY, HEADER, folder / "libdevclient.abi")


@each_release
def test_the_library_keeps_the_abi(release, tmp_path):
    today = abi.describe(LIBRARY, HEADER, tmp_path / "today.abi")
    assert abi.breaks(release / "libdevclient.abi", today) == ""


@each_release
def test_the_header_keeps_the_macros(release):
    assert abi.macro_breaks(release / "devclient.h", HEADER) == ""


# The rest shows that the comparison tells growth from a break.

SAMPLE = """
#define DEV_BYTES 8
#define DEV_MAX_NAME 16
typedef enum { DEV_A = 1, DEV_B = 2 } dev_kind_t;
typedef struct { long id; } dev_tensor_t;
typedef struct { unsigned size; int first; int second; char last; } dev_options_t;
typedef struct { unsigned size; char keep; char reserved[3]; } dev_spare_t;
typedef struct { long count; } dev_part_t;
typedef struct { const dev_part_t *const *parts; } dev_info_t;
int dev_use(dev_kind_t kind, dev_tensor_t tensor, const dev_options_t *options);
int dev_keep(const dev_spare_t *options);
int dev_ask(const dev_info_t **out_info);
soname: libdev.so.0
"""

GROWTH = {
    "char last;": "char last; long more;",
    "char reserved[3];": "char more; char reserved[2]; int most;",
    "long count;": "long count; char more;",
    "*parts;": "*parts; const dev_tensor_t *more;",
    "DEV_B = 2": "DEV_B = 2, DEV_C = 3",
    "DEV_BYTES 8": "DEV_BYTES (4 + 4)\n#define DEV_MORE 1",
    "NAME 16": "NAME 32",
    "soname": "int dev_more(void);\nsoname",
}

BREAKS = {
    "in tail padding": {"char last;": "char last; char more;"},
    "in tail padding and beyond": {"char last;": "char last; char more; long most;"},
    "widened into the reserve": {"char keep; char reserved[3];": "short keep; char reserved[2];"},
    "reordered": {"int first; int second;": "int second; int first;"},
    "retyped": {"int second;": "float second;"},
    "retyped within what grew": {"long count;": "double count;", "*parts;": "*parts; long more;"},
    "renamed field": {"int second;": "int other;"},
    "removed field": {"char last;": ""},
    "grown handle": {"long id;": "long id, more;"},
    "renumbered": {"DEV_B = 2": "DEV_B = 3"},
    "removed function": {"dev_ask": "dev_query"},
    "another parameter": {"**out_info": "**out_info, int more"},
    "changed macro": {"DEV_BYTES 8": "DEV_BYTES 9"},
    "lowered limit": {"NAME 16": "NAME 15"},
    "soname": {"so.0": "so.1"},
}


def sample(folder, edits):
    text = SAMPLE
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    declarations, soname = text.split("soname: ")
    header, library = folder / "sample.h", folder / "sample.so"
    header.write_text(declarations)
    bodies = (f"{each} {{ return 0; }}\n" for each in re.findall(r"int dev_.*\)", declarations))
    options = ("-g", "-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{soname.strip()}")
    (folder / "sample.c").write_text('#include "sample.h"\n' + "".join(bodies))
    must("cc", *options, folder / "sample.c", "-o", library)
    return abi.describe(library, header, folder / "sample.abi"), header


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    old_abi, old_header = sample(tmp_path_factory.mktemp("old"), {})

    def on(edits):
        new_abi, new_header = sample(tmp_path_factory.mktemp("new"), edits)
        return abi.breaks(old_abi, new_abi) + abi.macro_breaks(old_header, new_header)

    return on


def test_growth_passes(report):
    assert report(GROWTH) == ""


@pytest.mark.parametrize("kind", BREAKS)
def test_a_break_fails(report, kind):
    assert report(BREAKS[kind]) != ""
