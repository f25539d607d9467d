"""A benchmark's rows: their options, their rounds and their table.

A row is a function of a round. A figure is the median over the rounds. A wrong result exits with
1, and a missed target is only marked.
"""

import argparse
import math
import re
import statistics
from typing import NamedTuple


class Ratio(NamedTuple):
    """devd's rate, its peer's, and the least ratio or 0."""

    own: float
    peer: float
    least: float = 0


class Limited(NamedTuple):
    value: float
    most: float = math.inf


def parser(description):
    made = argparse.ArgumentParser(description=description.splitlines()[0])
    made.add_argument("filter", nargs="?", default="", help="a regular expression for rows' names")
    made.add_argument("--rounds", type=int, default=3)
    return made


def _line(turns):
    medians = type(turns[0])(*map(statistics.median, zip(*turns, strict=True)))
    if isinstance(medians, Ratio):
        figures = [turn.own / turn.peer for turn in turns]
        sides = f"{medians.own:9.1f}{medians.peer:9.1f}"
        goal, missed = f">= {medians.least:.2f}", statistics.median(figures) < medians.least
        goal *= bool(medians.least)
    else:
        figures = [turn.value for turn in turns]
        sides, goal, missed = "", f"<= {medians.most:g}", medians.value > medians.most
        goal *= math.isfinite(medians.most)
    spread = f"{min(figures):.2f} to {max(figures):.2f}"
    return f"{sides:18}{statistics.median(figures):8.2f}{spread:>17}  {goal}{'  MISSED' * missed}"


def measure(title, rows, rounds, options):
    """Runs and prints the rows that the filter picks. They take each of `rounds` in turn."""
    names = [name for name in rows if re.search(options.filter, f"{title} {name}")]
    if not names:
        return
    results = [[rows[name](each) for name in names] for each in rounds]
    print(f"\n{title:62}{'devd':>9}{'peer':>9}{'result':>8}{'range':>17}  target")
    for name, *turns in zip(names, *results, strict=True):
        print(f"{name:62}{_line(turns)}".rstrip(), flush=True)
