"""Describes a library's ABI with libabigail, and compares it with a release's."""

import re
import xml.etree.ElementTree as xml

from consumer import must
from harness import run

# Callers hold these by value or in arrays. Any other struct starts with its size, or is the
# library's own and is reached through a pointer, so it may grow.
FIXED = {"dev_layout_t", "dev_tensor_t", "dev_read_t", "dev_graph_t", "dev_module_t", "dev_timer_t"}
MAY_RISE = ("DEV_MAX_", "DEV_API_LEVEL")


def describe(library, header, out):
    """Writes the exported functions and the public types, with nothing of the host."""
    public = ("--exported-interfaces-only", "--headers-dir", header.parent, "--drop-private-types")
    bare = ("--no-architecture", "--no-corpus-path", "--no-comp-dir-path", "--no-elf-needed")
    terse = ("--no-show-locs", "--short-locs", "--no-parameter-names", "--drop-undefined-syms")
    out.write_text(must("abidw", *public, *bare, *terse, library))
    unseen = set(re.findall(r"} (dev_\w+);", header.read_text())) - names(xml.parse(out))
    assert not unseen, f"abidw finds no {unseen} in {library}, which needs debug information"
    return out


def named(tree, tag):
    return [each for each in tree.iter(tag) if each.get("name").startswith("dev_") and len(each)]


def fields(struct):
    return {member[0].get("name"): member for member in struct.iter("data-member")}


def offset(member):
    return int(member.get("layout-offset-in-bits"))


def cut_growth(old, new, may_grow):
    """Takes from each struct what lies past its released size or in its `reserved` bytes, so that
    abidiff need forgive nothing. Its own rule for appended fields lets one into the old padding."""
    released = {each.get("name"): each for each in named(old, "class-decl")}
    for struct in named(new, "class-decl"):
        before = released.get(struct.get("name"))
        if before is None or not may_grow(struct.get("name")):
            continue
        size, reserved = int(before.get("size-in-bits")), fields(before).get("reserved")
        end = size if reserved is None else offset(reserved)
        for each in before, struct:
            each[:] = [member for member in each if offset(member) < end]
        struct.set("size-in-bits", str(min(size, int(struct.get("size-in-bits")))))


def names(tree):
    """What abidiff calls harmless to rename, though a source that uses it no longer compiles."""
    return (
        {f"{each.get('name')} = {each.get('value')}" for each in tree.iter("enumerator")}
        | {each.get("name") for each in named(tree, "class-decl") + named(tree, "enum-decl")}
        | {
            f"{struct.get('name')}.{name} at bit {offset(member)}"
            for struct in named(tree, "class-decl")
            for name, member in fields(struct).items()
        }
    )


def breaks(released, current, may_grow=lambda name: name not in FIXED):
    """Takes the files of two descriptions, and returns a report, or ""."""
    old, new = xml.parse(released), xml.parse(current)
    cut_growth(old, new, may_grow)
    lost = "".join(f"no longer there: {name}\n" for name in sorted(names(old) - names(new)))
    paths = current.with_name("old.cut"), current.with_name("new.cut")
    for tree, path in zip((old, new), paths, strict=True):
        path.write_text(xml.tostring(tree.getroot(), encoding="unicode"))
    result = run("abidiff", "--no-default-suppression", "--no-added-syms", *paths)
    return lost + (result.stdout + result.stderr or "abidiff failed") * bool(result.returncode)


def macro_breaks(released_header, header):
    """The compiler's complaints about numbers that are gone or changed, or ""."""
    macros = re.findall(r"#define (DEV_\w+) ([(\d].*)", must("cc", "-E", "-dM", released_header))
    assert macros
    checks = ""
    for name, value in macros:
        relation = ">=" if name.startswith(MAY_RISE) else "=="
        checks += f'_Static_assert({name} {relation} ({value}), "{name} was {value}");\n'
    return run("cc", "-fsyntax-only", "-include", header, "-xc", "-", input=checks).stderr
