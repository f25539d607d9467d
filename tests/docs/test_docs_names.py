"""Whatever the manual names exists: in tables and sentences, and in blocks that are not run."""

import functools
import re
from pathlib import Path

import pytest
from harness import BUILD, ROOT, run
from manual import FOLDERS, PAGES, Page, name_of, names_of_tests, paths, words_of_sources

PROGRAMS = ("devd", "devctl", "devd-build-kernels")
COMMAND = re.compile(rf"(?:^|[\s\"]|bin/)({'|'.join(PROGRAMS)}|\./run) ([^#|&;\"`\n]*)", re.M)
FLAG = re.compile(r"(?<![\w-])--?[a-z][\w-]*")

# Names that belong to other software, that the reader makes, or that stand for others.
NOT_OURS = re.compile(
    r"--gres|container_use_devices|(cuda|cublas_v2|hip_runtime_api)\.h|mine\.hip|any_point"
    r"|W_\w+|.*NAME.*|\w+_VERSION_ARCH|manylinux\w+"
)

each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


@functools.cache
def help_of(program, *command):
    path = ROOT / "run" if program == "./run" else BUILD / "bin" / program
    result = run(path, *command, "--help")
    assert result.returncode == 0, result.stderr
    return result.stdout


@functools.cache
def devctl_commands():
    listing = help_of("devctl").split("Commands:")[1].split("\n\n")[0]
    return [tuple(each.split()) for each in re.findall(r"^  (\w+(?: \w+)?)  ", listing, re.M)]


def flags_of(program, *command):
    return set(FLAG.findall(help_of(program, *command)))


def unknown_to_devctl(words):
    takes_a_value = set(re.findall(r"(-[\w-]+)(?=(?:, --[\w-]+)? [A-Z]+\b)", help_of("devctl")))
    flags = {word for word in words if FLAG.fullmatch(word)}
    while words and words[0] in flags:
        words = words[2 if words[0] in takes_a_value else 1 :]
    named = tuple(word for word in words[:2] if re.fullmatch("[a-z]+", word))
    fitting = [each for each in devctl_commands() if each[: len(named)] == named[: len(each)]]
    if not fitting:
        return set(named)
    return flags.difference(flags_of("devctl"), *(flags_of("devctl", *each) for each in fitting))


def unknown_to_run(words):
    """The second word of `check` and `test` is one of a list, and any other is free."""
    named = words[: 2 if words[0] in ("check", "test") else 1]
    known = re.findall(r"\w+", help_of("./run")) + ["help"]
    return {word for word in named if re.fullmatch("[a-z0-9]+", word) and word not in known}


def unknown_in(text):
    unknown = set()
    for program, rest in COMMAND.findall(text):
        if not (words := rest.split()):
            continue
        if program == "devctl":
            unknown |= unknown_to_devctl(words)
        elif program == "./run":
            unknown |= unknown_to_run(words)
        else:
            unknown |= set(FLAG.findall(rest)) - flags_of(program)
    return unknown


def ours(names):
    return {name for name in names if not NOT_OURS.fullmatch(name)}


def code_of(page):
    return page.spans + [block.text for block in page.blocks if block.language == "sh"]


@each_page
def test_commands_and_flags_exist(page):
    assert not {text: wrong for text in code_of(page) if (wrong := unknown_in(text))}

    alone = {flag for span in page.spans if span.startswith("--") for flag in FLAG.findall(span)}
    helps = [(name,) for name in PROGRAMS] + [("devctl", *each) for each in devctl_commands()]
    assert not ours(alone).difference(*(flags_of(*each) for each in helps))


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        ("devctl -e node7 --local bench matmul --m 1 --size 2", {"--size"}),
        ("devctl -d hip:0 module lode", {"module", "lode"}),
        ('ssh node7 "devd --lease 1 --leese 1"', {"--leese"}),
        ("./run check everything", {"everything"}),
    ],
)
def test_a_wrong_command_is_noticed(text, wrong):
    assert unknown_in(text) == wrong


@each_page
def test_each_block_of_commands_is_run_or_marked(page):
    for block in page.blocks:
        if block.language != "sh":
            assert block.language not in ("bash", "shell", "console", "py"), block
            assert not re.search(rf"^(\$|\./run|{'|'.join(PROGRAMS)}) ", block.text, re.M), block
        if block.mark and (by := block.mark[1]):
            assert by in names_of_tests() or (by.startswith("./run ") and not unknown_in(by)), by


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https://)([^)]*)\)", re.sub(r"`[^`]*`", "", page.prose)):
        file, _, anchor = link.partition("#")
        target = page.path.parent / file if file else page.path
        assert target.exists() and (not anchor or anchor in Page(target).anchors()), link


@each_page
def test_source_files_exist(page):
    known = "".join(f"{path}\n" for path in paths())
    a_source = rf"({'|'.join(FOLDERS)})/[\w./-]*|[\w./-]+\.(c|h|hip|py|cmake|sbatch|yaml)"
    words = {word for span in page.spans for word in span.split()}
    named = {word for word in words if re.fullmatch(a_source, word)}
    assert not {word for word in ours(named) if f"/{Path(word)}\n" not in known}


@each_page
def test_identifiers_exist(page):
    """Functions, variables, JSON keys and tests: any word of code that has an underscore."""
    code = re.sub(r"\B-D", "", " ".join(code_of(page)))
    named = set(re.findall(r"\b[^\W_]+(?:_[^\W_]+)+\b", code))
    if page.name == "monitoring.md":  # test_monitoring.py compares the metrics with a daemon's
        named = {name for name in named if not name.startswith("devd_")}
    assert not ours(named) - words_of_sources() - names_of_tests()


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", readme.text, re.M)
    assert sorted(listed) == [page.name for page in others]


def test_the_sources_name_only_pages_that_exist():
    for path in paths():
        if path.suffix in (".c", ".h", ".py", ".toml"):
            for name in re.findall(r"\bdocs/[\w-]+\.md", path.read_text()):
                assert (ROOT / name).exists(), path
