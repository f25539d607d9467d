"""client/examples/expert_layer.c, through a real devd, against the layer written out in NumPy."""

import numpy as np
import pytest
from harness import BUILD, run
from ml_formats import FLOATS, mx_bytes, mx_decode, mx_encode

EXAMPLE = BUILD / "examples" / "example_expert_layer"


def save_bf16(path, values):
    values = values.astype(FLOATS["bf16"])
    path.write_bytes(values.tobytes())
    return values.astype(np.float64)


def save_projection(folder, name, shape, rng):
    """Returns the weights and the bias that the files hold."""
    codes, scales = mx_encode(rng.standard_normal(shape) * 5 / np.sqrt(shape[-1]), "mxfp4")
    data = mx_bytes(codes, scales, "mxfp4")
    (folder / f"{name}_blocks.bin").write_bytes(data[: -scales.size])
    (folder / f"{name}_scales.bin").write_bytes(data[-scales.size :])
    bias = save_bf16(folder / f"{name}_bias.bin", rng.standard_normal(shape[:2]))
    return mx_decode(codes, scales, "mxfp4"), bias


@pytest.mark.parametrize(
    ("tokens", "experts", "hidden", "intermediate"),
    [(1, 32, 96, 64), (9, 128, 77, 45), (150, 8, 288, 160)],
)
def test_a_gpt_oss_expert_layer(daemon, tmp_path, tokens, experts, hidden, intermediate):
    rng = np.random.default_rng(tokens)
    w1, b1 = save_projection(tmp_path, "gate_up_proj", (experts, 2 * intermediate, hidden), rng)
    w2, b2 = save_projection(tmp_path, "down_proj", (experts, hidden, intermediate), rng)
    x = save_bf16(tmp_path / "input.bin", rng.standard_normal((tokens, hidden)))
    logits = (rng.standard_normal((tokens, experts)) + rng.random(experts) * 2).astype(np.float32)
    logits.tofile(tmp_path / "router_logits.bin")

    sizes = tokens, experts, hidden, intermediate
    done = run(EXAMPLE, *sizes, cwd=tmp_path, env={"DEVD_ENDPOINT": daemon.endpoint})
    assert done.returncode == 0, done.stderr
    found = np.fromfile(tmp_path / "output.bin", np.float32).reshape(tokens, hidden)

    for token in range(tokens):
        top = np.argsort(logits[token])[-4:]
        shares = np.exp(logits[token, top].astype(np.float64))
        h = w1[top] @ x[token] + b1[top]
        g, v = np.minimum(h[:, 0::2], 7), np.clip(h[:, 1::2], -7, 7)
        assert (g == 7).any() and (v == 7).any() and (v == -7).any()  # the clamps take part
        u = g / (1 + np.exp(-1.702 * g)) * (v + 1)
        expected = shares @ (np.einsum("ehi,ei->eh", w2[top], u) + b2[top]) / shares.sum()
        # The device keeps u in bf16, which moves each value by up to 2^-8 of itself.
        assert np.linalg.norm(found[token] - expected) < 2**-8 * np.linalg.norm(expected)
