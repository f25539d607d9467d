"""Runs a program with files of its own in /etc."""

import os

import pytest
from harness import run


def with_files(tmp_path, *namespaces, **files):
    """A launcher that runs a command with those files in /etc, in namespaces of its own. A file
    that is None is a FIFO."""
    if run("unshare", "--mount", *namespaces, "true").returncode != 0:
        pytest.skip("this user cannot make a namespace")
    script = ""
    for name, text in files.items():
        if text is None:
            os.mkfifo(tmp_path / name)
        else:
            (tmp_path / name).write_text(text)
        script += f"mount --bind {tmp_path / name} /etc/{name.replace('_', '.')} && "
    return "unshare", "--mount", *namespaces, "sh", "-c", script + 'exec "$@"', "sh"
