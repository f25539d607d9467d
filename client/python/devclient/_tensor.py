"""Tensors on a device, their views, and their bytes in both directions."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from . import _arrays, _native, _ops
from ._arrays import QUANTIZED, Array, ArrayLike, HostData, Quantized, Shape, address
from ._connection import Connection
from ._errors import Error, TimedOutError, from_status

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._session import Session

_DLPACK_CPU = (1, 0)


def as_shape(shape: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    if isinstance(shape, Iterable):
        return tuple(map(operator.index, shape))
    return (operator.index(shape),)


def require_session(target: object, to_the_host: str) -> None:
    if not isinstance(target, Connection):
        raise TypeError(f"to() takes a Session, not {target!r}. To the host, use {to_the_host}")


class Resource:
    """Something on a device. It is freed by free(), by the end of a `with`, or when collected."""

    __slots__ = ("__weakref__", "_handle", "session")
    session: Session
    _handle: _native.Handle

    def free(self) -> None:
        """Queued work that uses it still runs. Freeing twice is harmless."""
        self._handle.free()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            self.free()
        except Error:
            if failure is None:
                raise

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a {type(self).__name__} belongs to its session, and cannot be pickled or copied: "
            "bring its values to the host first"
        )


class Tensor(Resource, ArrayLike):
    """A tensor on a session's device. Make one with Session.tensor() or Session.zeros()."""

    __slots__ = ("_strided", "dtype", "shape")

    def __init__(self, session: Session, handle: _native.Handle, dtype: str, shape: Shape) -> None:
        self.session = session
        self._handle = handle
        self.dtype = dtype
        self.shape = shape
        self._strided = False  # whether it may be other than dense

    def __repr__(self) -> str:
        return f"<devclient.Tensor {self.dtype} {list(self.shape)} on {self.session.device.name}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        """Waits for the value of a tensor of one element."""
        if math.prod(self.shape) != 1:
            raise from_status(
                "wrong shape",
                f"the truth of a tensor of {list(self.shape)} is ambiguous: "
                "use `is None`, numpy().any() or numpy().all()",
            )
        return bool(self.numpy())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """With the scales of a quantised tensor."""
        return _native.layout_bytes(self.dtype, self.shape)

    @property
    def strides(self) -> Shape:
        """In elements, as in PyTorch."""
        return self._handle.tensor_layout()[2]

    # Views share their base's memory.

    def _dense(self) -> Tensor:
        return _ops.copy(self) if self._strided else self

    def _is_worth_copying(self) -> bool:
        """A transfer goes a contiguous run at a time, so a copy on the device is much faster."""
        return not self.session._is_recording() and self.session.supports("copy", self)

    def __getitem__(self, key: Any) -> Tensor:
        """A view, by integers, slices that go forward, None and `...`, as in NumPy."""
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(p, bool) or "bool" in str(getattr(p, "dtype", "")) for p in parts):
            raise from_status("invalid argument", "a view takes an integer or a slice, not a mask")
        parts = tuple(
            p if p is None or p is ... or isinstance(p, slice) else operator.index(p) for p in parts
        )
        if len(parts) == 1 and self.shape and not self._strided:
            if isinstance(parts[0], int):
                first = range(len(self))[parts[0]]
                return self[first : first + 1].reshape(self.shape[1:])
            if isinstance(parts[0], slice) and (rows := range(len(self))[parts[0]]).step == 1:
                handle = self._handle.tensor_view_rows(rows.start, len(rows))
                return Tensor(self.session, handle, self.dtype, (len(rows), *self.shape[1:]))
        if self.dtype in QUANTIZED:
            raise from_status(
                "invalid argument",
                f"a view of {self.dtype} is an entry or a run of the first dimension: "
                "use gather_rows(), or slice its `elements` and `scales`",
            )
        if any(isinstance(p, slice) and (p.step or 1) < 0 for p in parts):
            raise from_status("invalid argument", "a view cannot go backward: use gather_rows()")
        # NumPy does the arithmetic, on an array of bytes that is never read.
        whole = as_strided(np.empty(1, np.uint8), self.shape, self.strides)
        part = whole[parts if ... in parts else (*parts, ...)]
        first = part.ctypes.data - whole.ctypes.data if part.size else 0
        return self.as_strided(part.shape, part.strides, first)

    def as_strided(self, shape: Iterable[int], strides: Iterable[int], offset: int = 0) -> Tensor:
        """A view with any strides. They and the offset from this tensor's start are in elements."""
        lengths, steps, first = as_shape(shape), as_shape(strides), operator.index(offset)
        if len(lengths) != len(steps) or first < 0:
            raise from_status(
                "invalid argument",
                f"the shape is {list(lengths)}, the strides {list(steps)} and the offset {first}, "
                "but a view has a stride for each dimension, and an offset from 0",
            )
        first *= _native.layout_bytes(self.dtype, ())
        handle = self._handle.tensor_view_strided(self.dtype, lengths, steps, first)
        view = Tensor(self.session, handle, self.dtype, lengths)
        view._strided = not as_strided(np.empty(1, np.uint8), lengths, steps).flags.c_contiguous
        return view

    def permute(self, *dimensions: Any) -> Tensor:
        """A view whose dimensions are those of this tensor, in that order."""
        order = as_shape(dimensions[0] if len(dimensions) == 1 else dimensions)
        if sorted(each + self.ndim * (each < 0) for each in order) != list(range(self.ndim)):
            raise from_status(
                "invalid argument",
                f"{list(order)} must name each dimension of {list(self.shape)} once",
            )
        strides = self.strides
        return self.as_strided([self.shape[i] for i in order], [strides[i] for i in order])

    def reshape(self, *shape: Any) -> Tensor:
        """A view in another shape, one of whose lengths may be -1."""
        lengths = as_shape(shape[0] if len(shape) == 1 else shape)
        if lengths.count(-1) == 1 and (known := -math.prod(lengths)) > 0:
            lengths = tuple(math.prod(self.shape) // known if n == -1 else n for n in lengths)
        view = self._handle.tensor_view_shape(lengths)
        return Tensor(self.session, view, self.dtype, lengths)

    @property
    def elements(self) -> Tensor:
        """A view of a quantised tensor's elements: int8 if they are, else their bytes as uint8."""
        return adopt(self.session, self._handle.tensor_view_elements())

    @property
    def scales(self) -> Tensor:
        """A view of a quantised tensor's float scales, or else of the bytes after its elements."""
        return adopt(self.session, self._handle.tensor_view_scales())

    @property
    def mT(self) -> Tensor | Transposed:
        """A view with the last two dimensions swapped."""
        if self.ndim < 2:
            raise from_status(
                "wrong shape", f"mT takes two dimensions or more, and this is {list(self.shape)}"
            )
        return self._transpose((*self.shape[:-2], self.shape[-1], self.shape[-2]))

    @property
    def T(self) -> Tensor | Transposed:
        """mT, for rank 2 at most. Above that NumPy's would reverse every dimension."""
        if len(self.shape) > 2:
            raise from_status(
                "wrong shape",
                f"T is for matrices, and this is {list(self.shape)}: "
                "mT swaps the last two dimensions",
            )
        return self._transpose(self.shape[::-1])

    def _transpose(self, shape: Shape) -> Tensor | Transposed:
        if self.dtype in QUANTIZED:
            return Transposed(self) if self.ndim > 1 else self[:]
        view = Tensor(self.session, self._handle.tensor_transpose(), self.dtype, shape)
        view._strided = True
        return view

    # Ops.

    def __matmul__(self, other: Tensor | Transposed) -> Tensor:
        if type(other) is Tensor and len(self.shape) > 1 and len(other.shape) > 1:
            return _ops.matmul(self, other)
        return _multiply(self, other)

    def __imatmul__(self, other: Tensor | Transposed) -> Tensor:
        return _ops.copy(self @ other, out=self)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """A new tensor: a copy, or cast, quantised or dequantised on the device."""
        name = _arrays.tensor_dtype(dtype)
        if name == self.dtype:
            return _ops.copy(self)
        if self.dtype in QUANTIZED:
            return (
                _ops.quantize(_ops.dequantize(self), name)
                if name in QUANTIZED
                else _ops.dequantize(self, name)
            )
        return (_ops.quantize if name in QUANTIZED else _ops.cast)(self._dense(), name)

    def to(self, session: Session) -> Tensor:
        """A copy in another session of the same user and daemon. No bytes pass through here."""
        require_session(session, "numpy()")
        if session is self.session:
            return self
        out = session.zeros(self.shape, self.dtype)
        source = self._dense()
        source._handle.copy_between(out._handle)
        return out

    # To the device.

    def write(self, data: object, *, borrow: bool = False) -> None:
        """Overwrites the tensor with data of its shape, converted as Session.tensor() does.

        With `borrow` the call never waits, and `data` must not change until Session.wait() returns.
        """
        self._write(_arrays.tensor_data(data, self.dtype), borrow)

    def _write(self, host: HostData, borrow: bool = False) -> None:
        if host.shape != self.shape:
            raise from_status(
                "wrong shape", f"the data is {list(host.shape)}, and the tensor {list(self.shape)}"
            )
        if self._strided and self._is_worth_copying():
            staged = self.session.zeros(self.shape, self.dtype)
            staged._write(host, borrow)
            _ops.copy(staged, out=self)
        elif host.dtype != self.dtype:
            self.session._require_running(f"converting {host.dtype} data to {self.dtype}")
            staged = self.session.zeros(host.shape, host.dtype)
            staged._write(host, borrow)
            (_ops.quantize if self.dtype in QUANTIZED else _ops.cast)(staged, out=self)
        elif borrow:
            array = host.array
            self._handle.tensor_write_queued(address(array), array.nbytes, array)
        else:
            self._handle.tensor_write(address(host.array), host.array.nbytes)

    # To the host.

    def _read_into(self, array: Array) -> Array:
        self._handle.tensor_read(address(array), array.nbytes)
        return array

    def _readable(self, out: Array | None) -> tuple[Tensor, Array]:
        source = self._dense() if self._strided and self._is_worth_copying() else self
        if self.dtype in QUANTIZED:
            self.session._require_running("reading a quantised tensor's values")
            source = _ops.dequantize(self)
        dtype = _arrays.host_dtype(source.dtype)
        if out is None:
            return source, np.empty(self.shape, dtype)
        if (out.shape, out.dtype) != (self.shape, dtype) or not (
            out.flags.c_contiguous and out.flags.writeable
        ):
            raise from_status(
                "invalid argument",
                f"`out` must be a writeable, C-contiguous array of {dtype} {list(self.shape)}",
            )
        return source, out

    def numpy(self, out: Array | None = None) -> Array:
        """Waits for the values. Those of a quantised tensor come as f32."""
        source, array = self._readable(out)
        return source._read_into(array)

    def start_read(self, out: Array | None = None) -> Read:
        """numpy() without the wait. It sends the queue."""
        return Read(*self._readable(out))

    def quantized(self) -> Quantized:
        """Waits for the very bytes of a quantised tensor."""
        return Quantized(self.dtype, self.shape, self._read_into(np.empty(self.nbytes, np.uint8)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("the tensor is on a device, so an array of it is always a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """Exports a copy on the host, since no address leaves the device."""
        if copy is False:
            raise BufferError("the tensor is on a device, so an export of it is always a copy")
        if options.pop("dl_device", None) not in (None, _DLPACK_CPU):
            raise BufferError("a tensor can be exported only to the CPU")
        if self.dtype != "bf16":
            return self.numpy().__dlpack__(**options)
        capsule = self._read_into(np.empty(self.shape, np.uint16)).__dlpack__(**options)
        _native.dlpack_relabel(capsule, _arrays.DLPACK_CODES["bf16"])
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU


def adopt(session: Session, handle: _native.Handle) -> Tensor:
    return Tensor(session, handle, *handle.tensor_layout()[:2])


class Transposed(ArrayLike):
    """T and mT of a quantised tensor, which has no strides. Of the ops only `@` takes it."""

    __slots__ = ("_base",)

    def __init__(self, base: Tensor) -> None:
        self._base = base

    def __matmul__(self, other: Tensor | Transposed) -> Tensor:
        return _multiply(self, other)

    def __imatmul__(self, other: object) -> NoReturn:
        self._refuse("@=")

    def __bool__(self) -> bool:
        return bool(self._base)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return self._base.__array__(dtype, copy).swapaxes(-1, -2)


def _multiply(left: Tensor | Transposed, right: object) -> Tensor:
    """As NumPy's `@`, where a vector is a row on the left and a column on the right."""
    a, transpose_a = (left, False) if isinstance(left, Tensor) else (left._base, True)
    b, transpose_b = (right._base, True) if isinstance(right, Transposed) else (right, False)
    if not isinstance(b, Tensor):
        raise TypeError(f"@ takes tensors, not {type(b).__name__}: upload it with Session.tensor()")
    row, column = len(a.shape) == 1, len(b.shape) == 1
    if not (row or column):
        return _ops.matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    out = _ops.matmul(
        a._dense().reshape(1, *a.shape) if row else a,
        b._dense().reshape(1, *b.shape) if column else b,
        transpose_a=transpose_a,
        transpose_b=transpose_b or column,
    )
    *batch, m, n = out.shape
    return out.reshape(batch + [m] * (not row) + [n] * (not column))


class Read(Resource):
    """A read in flight. Reads finish in the order that they began; freeing one abandons it."""

    __slots__ = ("_array", "_failure", "_finished")

    def __init__(self, tensor: Tensor, array: Array) -> None:
        self.session = tensor.session
        self._handle = tensor._handle.read_start(address(array), array.nbytes, array)
        self._array = array
        self._finished = False
        self._failure: Error | None = None

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a Read is not an array: result() waits for its array")

    def done(self) -> bool:
        """Whether result() would return at once. See also Session.fileno()."""
        return self._finished or self._handle.read_test()

    def result(self) -> Array:
        """Waits for the array. After a timeout or an interrupt the read is still pending."""
        if not self._finished:
            try:
                self._handle.read_finish()
            except TimedOutError:
                raise
            except Error as error:
                self._failure = error
            self._finished = True
        if self._failure:
            raise self._failure
        return self._array
