"""Each example in the manual runs, or tells its reader that it was not run here."""

import re

import numpy as np
import pytest
from harness import BUILD, ROOT, run
from manual import PAGES, Page, name_of
from reader import follow
from safetensors.numpy import save_file

SANITIZED = re.search(r"^DEVD_SANITIZE:\w+=.", (BUILD / "CMakeCache.txt").read_text(), re.M)
pytestmark = pytest.mark.skipif(bool(SANITIZED), reason="sanitizers add nothing to these")

# What a page assumes, beyond a daemon and a checkpoint.
ASSUMED = {
    "c.md": "cmake --install build --prefix ~/devd; cp client/examples/matmul.c app.c",
    "configuration.md": "devctl keygen node.key; devctl keygen my.key; cp my.key.pub clients",
    "models.md": "cmake --install build --prefix ~/devd --component client",
}

# The variables that fragments of C may use without declaring them.
C_FILE = """
#include <devclient.h>
#include <stdio.h>
#include <stdlib.h>
enum { DEPTH = 8 };
dev_session_t *session, *other;
dev_tensor_t x, y, in, out, hidden, weights, w1, w2;
dev_read_t reads[DEPTH];
void *input, *output;
size_t input_bytes, output_bytes, first, count;
void answer(size_t which, dev_status_t status);
void fragment(void) { %s }
"""

# check_docs_pytorch.py has the rest.
RUNNABLE = [
    page
    for page in PAGES
    if (page.unmarked("sh") or page.unmarked("python")) and not page.needs_torch()
]


@pytest.mark.parametrize("page", RUNNABLE, ids=name_of)
def test_the_examples_run(page, folder):
    (folder / "checkpoint").mkdir()
    weights = {"fc.weight": np.ones((32, 64), np.float32), "fc.bias": np.ones(32, np.float32)}
    save_file(weights, folder / "checkpoint" / "model.safetensors")
    follow(page, folder, ASSUMED.get(page.name, ""))


@pytest.mark.parametrize(
    ("language", "text", "cause"),
    [
        ("sh", "devctl ping --cuont 1\ntrue", "--cuont"),
        ("sh", "devd --leese 1", "--leese"),
        ("sh", "devctl -e node7:7718 ping | cat", "nothing is listening"),
        ("python", "import devclient\ndevclient.connect().attach('nothing')", "NotFoundError"),
    ],
)
def test_a_wrong_example_fails(folder, language, text, cause):
    (folder / "wrong.md").write_text(f"```{language}\n{text}\n```\n")
    with pytest.raises(AssertionError, match=cause):
        follow(Page(folder / "wrong.md"), folder)


@pytest.mark.parametrize("page", [page for page in PAGES if page.unmarked("c")], ids=name_of)
def test_the_fragments_of_c_compile(page):
    flags = ("-std=c11", "-Wall", "-Wextra", "-Werror", "-fsyntax-only")
    for text in page.unmarked("c"):
        result = run("cc", *flags, "-I", ROOT / "client/include", "-xc", "-", input=C_FILE % text)
        assert result.returncode == 0, result.stderr
