"""Each folder includes only what the table of docs/architecture.md allows."""

import re
from fnmatch import fnmatch
from pathlib import PurePath

import pytest
from harness import ROOT

PUBLIC = ["proto/devclient_types.h"]
TYPES = [*PUBLIC, "proto/base/*", "proto/ops/*"]
REFERENCE = ["kernels/*.h", "kernels/reference/*", "kernels/cpu/limits.h"]

# Beyond its own files, and for a client the public header.
ALLOWED = {
    "proto": [],
    "kernels": TYPES,
    "server": ["proto/*", "kernels/*"],
    "client/include": PUBLIC,
    "client/lib": ["proto/*", "kernels/formats.h"],
    "client/devctl": ["proto/*", *REFERENCE, "client/examples/decoder/decoder.h"],
    "client/python": [],
    "client/examples": [],
}

# Within these, lowest first: a folder includes only those before it, so there is no circle. Folders
# that share a place are one part, and "" is the files at the top.
ORDERS = {
    "proto": ["", "base", "ops", "ops/defs", "wire", "transport"],
    "client/lib": [
        *("", "connect", "node", "checkpoint checkpoint/quantized"),
        *("session session/queue trace", "module"),
    ],
    "client/devctl": [
        *("cli/output", "cli", "cli/fleet", "job", "conformance"),
        *(f"commands/{name}" for name in ("bench", "doctor", "module", "recipe", "top")),
        *("commands", ""),
    ],
}
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"](.+?)[>"]', re.MULTILINE)


def matches(path, pattern):
    """A star before an ending stays in its folder."""
    return fnmatch(path, pattern) and (
        pattern.endswith("*") or path.count("/") == pattern.count("/")
    )


def includes(folder):
    """Each file of the folder, with each of the project's files that it includes."""
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".c", ".h", ".hip")]
    assert sources
    for source in sources:
        for name in INCLUDE.findall(source.read_text()):
            for target in (source.parent / name, ROOT / name, ROOT / "client/include" / name):
                if target.is_file():
                    yield str(source.relative_to(ROOT)), str(target.resolve().relative_to(ROOT))


@pytest.mark.parametrize("folder", ALLOWED)
def test_a_folder_includes_only_the_layers_below_it(folder):
    allowed = [f"{folder}/*", *ALLOWED[folder]]
    allowed += ["client/include/*"] if folder.startswith("client/") else []
    assert not [
        f"{source} includes {target}"
        for source, target in includes(folder)
        if not any(matches(target, pattern) for pattern in allowed)
    ]


@pytest.mark.parametrize("top", ORDERS)
def test_no_include_runs_upward_among_subfolders(top):
    places = {
        PurePath(top, folder): place
        for place, folders in enumerate(ORDERS[top])
        for folder in folders.split(" ")
    }
    inner = [(source, target) for source, target in includes(top) if target.startswith(f"{top}/")]
    assert {PurePath(path).parent for pair in inner for path in pair} <= places.keys()
    assert not [
        f"{source} includes {target}"
        for source, target in inner
        if places[PurePath(target).parent] > places[PurePath(source).parent]
    ]


def test_only_the_list_knows_which_back_ends_there_are():
    """common/ and gpu/ are no back ends, but what several of them share."""
    inside = re.compile(r"server/backends/(?!common/|gpu/)\w+/")
    outsiders = {
        source
        for source, target in includes("server")
        if (backend := inside.match(target)) and not source.startswith(backend[0])
    }
    assert outsiders == {"server/backends/list.c"}
