"""Host arrays as the library wants them: dense, row-major, little-endian and of a named type."""

from __future__ import annotations

import importlib
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._errors import from_status

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

FLOATS = ("f32", "f16", "bf16")
INTEGERS = ("int8", "uint8", "int32", "int64")


class Quantization(NamedTuple):
    """dev_quantization_t, with the names of the host's types for the parts."""

    element: str
    per_byte: int  # elements
    group: int
    scale: str
    zero_points: bool
    ordered: bool

    def groups(self, columns: int) -> int:
        return -(-columns // self.group) if self.group else 1


# By dev_element_t: the host's type, and how many share a byte.
_ELEMENTS = {
    1: ("int8", 1),
    2: ("uint8", 2),
    3: ("f8_e4m3", 1),
    4: ("f8_e5m2", 1),
    5: ("uint8", 2),
    6: ("uint8", 1),
}
QUANTIZED = {
    name: Quantization(
        *_ELEMENTS[element], group, scale.replace("uint8", "f8_e8m0"), bool(zeros), bool(ordered)
    )
    for name, element, group, scale, zeros, ordered in _native.quantized_types()
}
_USUAL_QUANTIZED = "qint8, qint4, fp8, mxfp8, mxfp4 and the others of docs/formats.md"

# devd's name for each type, and NumPy's or ml_dtypes'. No op takes an opaque one.
_PLAIN = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "int8": "int8",
    "uint8": "uint8",
    "int32": "int32",
    "int64": "int64",
    "bool": "bool",
}
_OPAQUE = {
    "f64": "float64",
    "i16": "int16",
    "u16": "uint16",
    "u32": "uint32",
    "u64": "uint64",
    "c64": "complex64",
    "f8_e4m3": "float8_e4m3fn",
    "f8_e5m2": "float8_e5m2",
    "f8_e8m0": "float8_e8m0fnu",
}
_HOST_NAMES = _PLAIN | _OPAQUE
_DEVICE_NAMES = {host: device for device, host in _HOST_NAMES.items()}
_TENSOR_TYPES = frozenset((*_PLAIN, *QUANTIZED))
_MX_OF_FP8 = {"f8_e4m3": "mxfp8", "f8_e5m2": "mxfp8_e5m2"}
_MX_SCALE_ONE = 127
_MOST_ELEMENTS = 2**48

# DLPack's codes for the types that NumPy lacks.
DLPACK_UINT = 1
DLPACK_CODES = {"bf16": 4, "f8_e4m3": 10, "f8_e5m2": 12}

_names: dict[np.dtype[Any], str] = {}  # of the native types seen: np.dtype.name takes microseconds
address = _native.array_address


class ArrayLike:
    """Looks like an array, so Python's defaults, which ignore the values, would be wrong."""

    __slots__ = ()
    __array_ufunc__: Any = None  # NumPy's operators must not download it behind the caller's back
    _TO_ARRAY = "np.asarray() fetches its values"

    def _refuse(self, what: str) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} does not support {what}: {self._TO_ARRAY}")

    def __array_function__(self, func: Any, types: object, args: Any, kwargs: Any) -> Any:
        if func in (np.array_equal, np.array_equiv):
            np.asarray(self)  # they would answer False if this fails
        return func.__wrapped__(*args, **kwargs)

    def __eq__(self, other: object) -> Any:
        self._refuse("== or !=")

    def __hash__(self) -> int:
        """As a key or in a set it stands for itself, like a PyTorch tensor."""
        return id(self)

    def __contains__(self, value: object) -> bool:
        self._refuse("`in`")

    def __bool__(self) -> bool:
        self._refuse("a test for truth")


@dataclass(frozen=True, eq=False)
class Quantized(ArrayLike):
    """A quantised tensor on the host. `data` is uint8: its rows of elements, then of scales."""

    dtype: str
    shape: Shape
    data: Array

    _TO_ARRAY = "use its `elements` and `scales`, or Session.tensor(it).numpy() for its values"

    @classmethod
    def from_parts(
        cls,
        dtype: str,
        shape: Shape,
        elements: Array,
        scales: Array,
        zero_points: Array | None = None,
        places: Array | None = None,
    ) -> Quantized:
        """Joins the bytes of arrays that are laid out as the properties of those names are."""
        dtype, shape = _dtype_for_shape(dtype, shape), tuple(shape)
        wanted, given_type = QUANTIZED[dtype].scale, _DEVICE_NAMES.get(scales.dtype.name)
        if wanted in FLOATS and given_type in FLOATS and given_type != wanted:
            raise from_status("wrong type", f"{dtype} has scales of {wanted}, not {given_type}")
        joined = cls(dtype, shape, np.zeros(_native.layout_bytes(dtype, shape), np.uint8))
        targets = joined._parts()
        for name, given in zip(
            _Parts._fields, (elements, scales, zero_points, places), strict=True
        ):
            target = getattr(targets, name)
            source = np.empty(0, np.uint8) if given is None else _bytes_of(given)
            if source.size != target.size:
                raise from_status(
                    "wrong shape",
                    f"{dtype} {list(shape)} has {target.size} bytes of {name}, not {source.size}",
                )
            target[...] = source.reshape(target.shape)
        return joined

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", _dtype_for_shape(self.dtype, self.shape))
        size = _native.layout_bytes(self.dtype, self.shape)
        if self.data.nbytes != size:
            raise from_status(
                "wrong shape",
                f"{self.dtype} {list(self.shape)} has {size} bytes, not {self.data.nbytes}",
            )

    def __array__(self, *_: object, **__: object) -> NoReturn:
        self._refuse("conversion to an array")

    def _parts(self) -> _Parts:
        """Views of the bytes. A part that the type lacks is empty."""
        made_of, data = QUANTIZED[self.dtype], _bytes_of(self.data)
        *outer, columns = self.shape
        rows, groups = math.prod(outer), made_of.groups(columns)
        row_bytes = -(-columns // made_of.per_byte)
        scale_bytes = {"f32": 4, "f8_e8m0": 1}.get(made_of.scale, 2)
        zeros_at, zeros = groups * scale_bytes, groups * made_of.zero_points
        record = zeros_at + zeros + -zeros % scale_bytes
        matrices, height = (math.prod(outer[:-1]), outer[-1]) if made_of.ordered else (1, rows)
        rest = data[rows * row_bytes :].reshape(
            matrices, height * record + 4 * columns * made_of.ordered
        )
        records = rest[:, : height * record].reshape(matrices, height, record)
        return _Parts(
            data[: rows * row_bytes].reshape(*outer, row_bytes),
            records[..., :zeros_at],
            records[..., zeros_at : zeros_at + zeros],
            rest[:, height * record :],
        )

    def _by_group(self, part: Array, dtype: str) -> Array:
        made_of = QUANTIZED[self.dtype]
        groups = (made_of.groups(self.shape[-1]),) if made_of.group else ()
        return _bytes_of(part).view(host_dtype(dtype)).reshape((*self.shape[:-1], *groups))

    @property
    def elements(self) -> Array:
        """int8, fp8 from ml_dtypes, or uint8. Of 4-bit ones, the even one is the low nibble."""
        return self._parts().elements.view(host_dtype(QUANTIZED[self.dtype].element))

    @property
    def scales(self) -> Array:
        """[..., groups], or [...] if a row has one. An MX type's are e8m0 from ml_dtypes."""
        return self._by_group(self._parts().scales, QUANTIZED[self.dtype].scale)

    @property
    def zero_points(self) -> Array | None:
        """In the shape of the scales, if the type stores them: uint8 for 4 bits, else int8."""
        made_of = QUANTIZED[self.dtype]
        if not made_of.zero_points:
            return None
        return self._by_group(self._parts().zero_points, made_of.element)

    @property
    def places(self) -> Array | None:
        """Of an ordered type, uint32 for each matrix: column k is stored at places[k]."""
        if not QUANTIZED[self.dtype].ordered:
            return None
        places = _bytes_of(self._parts().places).view(np.uint32)
        return places.reshape(*self.shape[:-2], self.shape[-1])


class _Parts(NamedTuple):
    elements: Array
    scales: Array
    zero_points: Array
    places: Array


class HostData(NamedTuple):
    """`array` has the bytes of a tensor of this type and shape, whatever its own are."""

    dtype: str
    shape: Shape
    array: Array


def _dtype_for_shape(dtype: str, shape: Shape) -> str:
    name = _native.dtype_name(dtype, False) if isinstance(dtype, str) else None
    if name is None or name not in QUANTIZED or not shape:
        raise from_status(
            "wrong type", f"a quantised tensor has a dimension, and is one of {_USUAL_QUANTIZED}"
        )
    if QUANTIZED[name].ordered and len(shape) not in (2, 3):
        raise from_status("wrong shape", f"{name} has 2 or 3 dimensions, not {list(shape)}")
    return name


def dense(array: Array) -> Array:
    """Copies only if it must."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
    return np.asarray(array, dtype, order="C")


def _bytes_of(array: Array) -> Array:
    return dense(array).reshape(-1).view(np.uint8)


def host_dtype(name: str) -> np.dtype[Any]:
    host = _HOST_NAMES.get(name)
    if host is None:
        raise from_status("unsupported", f"NumPy has no type for {name}")
    if not host.startswith(("bfloat", "float8")):
        return np.dtype(host)
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), host))  # type: ignore[no-any-return]
    except ImportError as error:
        raise from_status(
            "unsupported",
            f"NumPy has no {name} of its own: pip install ml_dtypes, or cast to f32 on the device",
        ) from error


def _device_name(dtype: np.dtype[Any]) -> str:
    if dtype not in _names:
        if dtype.name not in _DEVICE_NAMES:
            raise from_status("wrong type", f"no device holds arrays of {dtype}")
        _names[dtype] = _DEVICE_NAMES[dtype.name]
    return _names[dtype]


def tensor_dtype(dtype: DTypeLike) -> str:
    """devd's name for one of its own names, or for whatever np.dtype() takes."""
    if isinstance(dtype, str) and dtype in _TENSOR_TYPES:
        return dtype
    if isinstance(dtype, str) and (spelled_out := _native.dtype_name(dtype, False)):
        return spelled_out
    try:
        name = _DEVICE_NAMES.get("bfloat16" if dtype == "bfloat16" else np.dtype(dtype).name)
    except TypeError:
        name = None
    if name is None or name not in _PLAIN:
        raise from_status(
            "wrong type",
            f"a tensor cannot be of {dtype!r}: the types are {', '.join(_PLAIN)}, "
            + _USUAL_QUANTIZED,
        )
    return name


def quantized_dtype(dtype: DTypeLike, what: str) -> str:
    """devd's name for the quantised type that the option `what` gives. "int8" is qint8."""
    name = _native.dtype_name(dtype if isinstance(dtype, str) else tensor_dtype(dtype), True)
    if name is None or name not in QUANTIZED:
        raise from_status("wrong type", f"{what} is {dtype!r}: give one of {_USUAL_QUANTIZED}")
    return name


def overrides(given: Mapping[str, str] | None) -> dict[str, str]:
    """A load's overrides, with devd's name for each type."""
    if not isinstance(given, Mapping | None):
        raise TypeError('overrides maps patterns to types, as in {"lm_head.*": "keep"}')
    return {
        pattern: to if to == "keep" else quantized_dtype(to, f"the override of {pattern!r}")
        for pattern, to in (given or {}).items()
    }


class _Capsule:
    """Hands NumPy a capsule that has already been taken from its producer."""

    def __init__(self, capsule: object) -> None:
        self.capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self.capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)


def resolved(tensor: Any) -> Any:
    """A PyTorch tensor with its values in its memory, where they are not if a lazy flag is set."""
    if tensor._is_zerotensor():
        return tensor.clone()
    return tensor.resolve_conj().resolve_neg() if tensor.is_neg() or tensor.is_conj() else tensor


def _exportable(tensor: Any) -> Any:
    """PyTorch's export ignores the lazy flags, and that a subclass may have no memory at all."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(tensor, torch.Tensor):
        return tensor
    kind = type(tensor)
    if (
        kind.__dlpack__ is torch.Tensor.__dlpack__
        and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    ):
        raise from_status(
            "wrong type", f"a {kind.__name__} computes its own values: make it a plain torch.Tensor"
        )
    return resolved(tensor)


def _from_dlpack(source: Any) -> HostData:
    try:
        array = np.from_dlpack(source)
    except (RuntimeError, BufferError) as refusal:
        capsule = source.__dlpack__()
        code = _native.dlpack_relabel(capsule, DLPACK_UINT)
        for name, known in DLPACK_CODES.items():
            if code == known:
                array = np.from_dlpack(_Capsule(capsule))
                return HostData(name, array.shape, dense(array))
        raise refusal
    return host_data(array)


def host_data(source: object) -> HostData:
    """Takes an array, a Quantized, a DLPack producer on the CPU, or what np.asarray() takes."""
    if type(source) is np.ndarray and source.dtype in _names and source.flags.c_contiguous:
        return HostData(_names[source.dtype], source.shape, source)
    if isinstance(source, HostData):
        return source
    if isinstance(source, Quantized):
        return HostData(source.dtype, source.shape, dense(source.data))
    if not isinstance(source, np.ndarray) and hasattr(source, "__dlpack__"):
        return _from_dlpack(_exportable(source))
    array = dense(np.asarray(source))
    return HostData(_device_name(array.dtype), array.shape, array)


def _converted(host: HostData, dtype: str) -> HostData:
    array = host.array.view(host_dtype(host.dtype))
    if array.dtype.kind == "c":
        raise from_status("wrong type", f"complex numbers do not fit in {dtype}")
    try:  # nobody need have asked for f32, so it must lose nothing but precision
        with np.errstate(all="ignore", over="raise" if dtype == "f32" else "warn"):
            result = array.astype(host_dtype(dtype))
    except FloatingPointError:
        raise from_status("out of range", "the array has values too large for f32") from None
    if dtype not in FLOATS and not np.array_equal(result, array):
        raise from_status("out of range", f"{dtype} cannot hold every value of the array exactly")
    return HostData(dtype, host.shape, result)


def range_length(start: float, stop: float, step: float) -> int:
    """Exact for integers, and else rounded as in NumPy."""
    if step == 0 or not all(abs(each) <= sys.float_info.max for each in (start, stop, step)):
        raise from_status("invalid argument", "a range is finite, and its step is not 0")
    span = stop - start
    steps = -(-span // step) if isinstance(span, int) and isinstance(step, int) else span / step
    if steps > _MOST_ELEMENTS:
        raise from_status(
            "out of range", f"from {start} to {stop} by {step} is more than 2^48 elements"
        )
    return math.ceil(max(steps, 0))


def require_exact_range(start: float, step: float, count: int, dtype: str) -> None:
    """The arange op wraps, and takes its start and its step as doubles."""
    limits = np.iinfo(dtype)
    for value in start, int(start) + (count - 1) * int(step):
        if not limits.min <= value <= limits.max:
            raise from_status("out of range", f"{dtype} cannot hold {value}")
    for value in int(start), int(step):
        if float(value) != value:
            raise from_status(
                "out of range", f"f64 cannot hold {value}: add or multiply it in with binary()"
            )


def tensor_data(source: object, dtype: str | None) -> HostData:
    """`source` in a type that a tensor can have.

    The result is of `dtype`, unless that is bf16 or quantised and the source is not: then it is of
    a float type, for the device to convert.
    """
    host = host_data(source)
    if host.dtype == dtype:
        return host
    mx = _MX_OF_FP8.get(host.dtype)
    if mx and host.shape and dtype in (None, mx):
        *rows, columns = host.shape
        scales = np.full((*rows, QUANTIZED[mx].groups(columns)), _MX_SCALE_ONE, np.uint8)
        return host_data(Quantized.from_parts(mx, host.shape, host.array, scales))
    if dtype is None:
        dtype = "f32" if host.dtype == "f64" else host.dtype
        if dtype not in _TENSOR_TYPES:
            raise from_status(
                "wrong type",
                f"a tensor cannot be of {_HOST_NAMES[dtype]}: give a dtype to convert it to",
            )
    if host.dtype == dtype:
        return host
    if host.dtype in QUANTIZED:
        raise from_status("wrong type", f"the data is {host.dtype}, not {dtype}")
    if dtype == "bf16" or dtype in QUANTIZED:
        return host if host.dtype in FLOATS else _converted(host, "f32")
    return _converted(host, dtype)
