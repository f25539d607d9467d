"""Reads the programs' --help, which they make from the tables that they parse by."""

import re

from consumer import must
from harness import DEVCTL


def entries(help_text):
    """The lines of a help's tables, unwrapped."""
    return re.findall(r"^  (\S.*)", re.sub(r"\n {8,}", "  ", help_text), re.M)


def flags(program, help_text):
    """Each with whether it takes a value, and with the words that it offers as one."""
    for entry in entries(help_text):
        if not (found := re.match(r"(?:(-\w), )?(--[\w-]+)( \S+)?(.*)", entry)):
            continue
        short, flag, value, meaning = found.groups()
        yield f"{program} {flag}" + " VALUE" * bool(value)
        if short:
            yield f"{program} {short} is {flag}"
        listed = re.search(r": ((?:\w+, )*\w+ or \w+)$", " ".join(meaning.split()))
        choices = value if value and "|" in value else listed[1] if listed else ""
        yield from (f"{program} {flag}={word}" for word in re.findall(r"\b(?!or\b)\w+", choices))


def commands():
    table = must(DEVCTL, "--help").split("Commands:")[1].split("\n\n")[0]
    return [entry.split("  ")[0] for entry in entries(table)]
