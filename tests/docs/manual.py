"""Reads the manual's pages, and the sources that they speak of."""

import functools
import re
from textwrap import dedent
from typing import NamedTuple

from harness import ROOT

FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
MARK = re.compile(r"(?:#|/\*) (?:not tested: \S.*|tested by (.+?)(?: \*/)?)$", re.M)
FOLDERS = (".ci", "client", "cmake", "deploy", "docs", "kernels", "proto", "server", "tests")


class Block(NamedTuple):
    language: str
    text: str

    @property
    def mark(self):
        """The first line, if it tells the reader that tests/docs does not run this block."""
        return MARK.match(self.text)


class Page:
    def __init__(self, path):
        self.path, self.name, self.text = path, path.name, path.read_text()
        self.blocks = [Block(kind, dedent(text)) for kind, text in FENCE.findall(self.text)]
        self.prose = FENCE.sub("", self.text)
        own = self.prose.partition("\n## Sources\n")[0]  # the rest names other projects' files
        self.spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", own)]

    def unmarked(self, language):
        return [each.text for each in self.blocks if each.language == language and not each.mark]

    def anchors(self):
        headings = re.findall(r"^#+ (.*)", self.prose, re.M)
        return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}

    def needs_torch(self):
        return any("torch" in text for text in self.unmarked("python"))


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))]


def name_of(page):
    return page.name


@functools.cache
def paths():
    below = (path for folder in FOLDERS for path in (ROOT / folder).rglob("*"))
    return [path for path in (*ROOT.iterdir(), *below) if "__pycache__" not in path.parts]


@functools.cache
def words_of_sources():
    """Without the manual and these tests, which would vouch for any name."""
    words = set()
    for path in paths():
        if path.is_file() and path.suffix != ".md" and path.parent != ROOT / "tests" / "docs":
            words.update(re.findall(r"\w+", f"{path.name} {path.read_text(errors='replace')}"))
    return words


@functools.cache
def names_of_tests():
    """pytest's, with and without their prefix, and cmocka's."""
    names = set()
    for path in (ROOT / "tests").rglob("*.py"):
        for name in re.findall(r"^def test_(\w+)\(", path.read_text(), re.M):
            names |= {name, f"test_{name}"}
    for path in (ROOT / "tests").rglob("test_*.c"):
        names.update(re.findall(r"_test\w*\(\s*(\w+)[,)]", path.read_text()))
    return names
