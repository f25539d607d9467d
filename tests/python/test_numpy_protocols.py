"""Whatever looks like an array gives NumPy's answer, or raises."""

import operator

import numpy as np
import pytest

import devclient

ARRAYS = [
    np.zeros((), np.float32),
    np.zeros(1, np.float32),
    np.zeros((1, 1), np.float32),
    np.ones((1, 1), np.float32),
    np.zeros((0, 2), np.float32),
    np.float32([0, 1, 2]),
    np.float32([[1, 2], [4, 0]]),
    np.float32([[1, 2, 0], [4, 0, 1]]),
]
BINARY = ("eq", "ne", "lt", "ge", "add", "sub", "mul", "and_", "matmul", "contains")
UNARY = [
    *(bool, len, list, float, int, abs, sum, any, all, max, operator.neg),
    *(np.asarray, np.array, np.shape, np.ndim, np.size, np.transpose, np.ravel, np.copy),
    *(np.sum, np.mean, np.any, np.count_nonzero, np.argmax, np.sqrt, np.isnan, np.zeros_like),
]
# Each takes the object, and an array of the same values.
USES = {
    **{use.__name__: lambda x, _, use=use: use(x) for use in UNARY},
    **{name: getattr(operator, name) for name in BINARY},
    **{f"r{name}": lambda x, a, name=name: getattr(operator, name)(a, x) for name in BINARY},
    "array_equal": np.array_equal,
    "allclose": np.allclose,
    "stack": lambda x, a: np.stack([x, a]),
    "where": lambda x, a: np.where(x, a, -1),
    "== 0": lambda x, _: x == 0,
    "== list": lambda x, a: a.tolist() == x,
    "0 in": lambda x, _: 0 in x,
    "[True]": lambda x, _: x[True],
    "reversed": lambda x, _: list(reversed(x)),
    "mT": lambda x, _: x.mT,
}


def outcome(use, x, array):
    """The result as nested lists, or None if it raises."""
    try:
        return np.asarray(use(x, array)).tolist()
    except (TypeError, ValueError, IndexError, AttributeError):
        return None


@pytest.mark.parametrize("kind", ["tensor", "transposed", "quantised tensor", "Quantized"])
def test_numpys_answer_or_an_error(dev, kind):
    wrong = []
    for array in ARRAYS:
        if kind == "tensor":
            x = dev.tensor(array)
        elif kind == "transposed":
            x = dev.tensor(array.T).T
        elif array.ndim:
            x = dev.tensor(array, "mxfp8")
            x = x.quantized() if kind == "Quantized" else x
        else:
            continue
        for name, use in USES.items():
            with np.errstate(all="ignore"):
                found = outcome(use, x, array) if array.size or name != "mean" else None
                if found is not None and found != outcome(use, array, array):
                    wrong.append(f"{name} of {array.tolist()} gives {found}")
    assert wrong == []


def test_the_answers_that_are_given(dev):
    batch = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    tensor = dev.tensor(batch)
    np.testing.assert_array_equal(np.asarray(tensor.mT), batch.swapaxes(1, 2), strict=True)
    np.testing.assert_array_equal(dev.tensor(tensor[1].T).numpy(), batch[1].T, strict=True)
    assert [bool(x) for x in tensor[0][0]] == [False, True, True, True]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(tensor)
    with pytest.raises(TypeError, match=r"== or !=: np.asarray\(\)"):
        operator.ne(tensor.astype("mxfp8").mT, batch)
    with pytest.raises(TypeError, match=r"result\(\)"):
        np.asarray(tensor.start_read())
    tensor.free()
    with pytest.raises(devclient.InvalidError):
        np.array_equal(batch, tensor)


def test_as_a_key_it_stands_for_itself(dev):
    tensors = [dev.zeros((2, 32), "mxfp8") for _ in range(2)]
    keys = [*tensors, *(tensor.quantized() for tensor in tensors)]
    numbers = {key: number for number, key in enumerate(keys)}
    assert [numbers[key] for key in keys] == [0, 1, 2, 3]


def test_a_product_in_place_reaches_the_base(dev):
    array, swap = np.float32([[1, 2], [3, 4]]), np.float32([[0, 1], [1, 0]])
    tensor = dev.tensor(array)
    for row, matrix in (tensor[1], dev.tensor(swap)), (array[1], swap):
        row @= matrix
    assert tensor.numpy().tolist() == array.tolist() == [[1, 2], [4, 3]]
    with pytest.raises(TypeError, match="@="):
        operator.imatmul(tensor.astype("mxfp8").T, tensor)


def test_the_parts_of_a_quantized_whose_bytes_have_another_type(dev):
    host = dev.tensor(np.arange(8.0).reshape(2, 4), "qint8").quantized()
    words = devclient.Quantized("qint8", (2, 4), host.data.view(np.int32))
    assert words.elements.tolist() == host.elements.tolist()
    assert words.scales.tolist() == host.scales.tolist()
