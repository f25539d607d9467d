"""Tensors on a device, and their bytes in both directions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from . import _arrays, _indexing, _matmul, _native, _ops, _reductions, _ufuncs, _views
from ._arrays import QUANTIZED, Array, ArrayLike, HostData, Quantized, Shape, address
from ._connection import Connection
from ._errors import Error, TimedOutError, from_status

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._session import Session

_DLPACK_CPU = (1, 0)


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


class Tensor(Resource, NDArrayOperatorsMixin, ArrayLike):
    """A tensor on a session's device. Make one with Session.tensor() or Session.zeros()."""

    __slots__ = ("_strided", "dtype", "shape")
    shape: Shape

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

    def __contains__(self, value: object) -> bool:
        return bool((self == value).any())

    __hash__ = ArrayLike.__hash__

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """With the scales of a quantised tensor."""
        return _native.layout_bytes(self.dtype, self.shape)

    @property
    def strides(self) -> Shape:
        """In elements, as in PyTorch."""
        return self._handle.tensor_layout()[2]

    # NumPy's ways. The mixin's operators call the ufuncs.

    __array_ufunc__ = _ufuncs.array_ufunc
    __getitem__ = _indexing.getitem
    __setitem__ = _indexing.setitem
    clip = _ufuncs.clip

    sum = _reductions.sum
    cumsum = _reductions.cumsum
    prod = _reductions.prod
    mean = _reductions.mean
    var = _reductions.var
    std = _reductions.std
    max = _reductions.max
    min = _reductions.min
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    any = _reductions.any
    all = _reductions.all

    as_strided = _views.as_strided
    permute = _views.permute
    transpose = _views.transpose
    swapaxes = _views.swapaxes
    squeeze = _views.squeeze
    reshape = _views.reshape
    ravel = _views.ravel
    flatten = _views.flatten

    @property
    def T(self) -> Tensor | _matmul.Transposed:
        return _views.transpose(self)

    @property
    def mT(self) -> Tensor | _matmul.Transposed:
        return _views.matrix_transpose(self)

    def __matmul__(self, other: Any) -> Tensor:
        return _matmul.multiply(self, other)

    def __imatmul__(self, other: Any) -> Tensor:
        return _ops.copy(self @ other, out=self)

    # Views and copies on the device.

    def _view(self, handle: _native.Handle, shape: Shape) -> Tensor:
        return Tensor(self.session, handle, self.dtype, shape)

    def _dense(self) -> Tensor:
        return _ops.copy(self) if self._strided else self

    def _is_worth_copying(self) -> bool:
        """A transfer goes a contiguous run at a time, so a copy on the device is much faster."""
        return not self.session._is_recording() and self.session.supports("copy", self)

    @property
    def elements(self) -> Tensor:
        """A view of a quantised tensor's elements: int8 if they are, else their bytes as uint8."""
        return adopt(self.session, self._handle.tensor_view_elements())

    @property
    def scales(self) -> Tensor:
        """A view of a quantised tensor's float scales, or else of the bytes after its elements."""
        return adopt(self.session, self._handle.tensor_view_scales())

    def copy(self) -> Tensor:
        return _ops.copy(self)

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

    def tolist(self) -> Any:
        """Waits for the values, as nested lists of Python's numbers."""
        self.session._require_running("waiting for a tensor's values")
        return (self.astype("f32") if self.dtype == "bf16" else self).numpy().tolist()

    def item(self) -> Any:
        """Waits for the value of a tensor of one element, as Python's number."""
        if self.size != 1:
            raise from_status(
                "wrong shape",
                f"one value of a tensor of {list(self.shape)} is ambiguous: "
                "use an index, any(), all() or `is None`",
            )
        return np.array(self.tolist()).item()

    def _scalar(self) -> Any:
        if self.shape:
            raise TypeError(f"a tensor of {list(self.shape)} is not a number, as one of rank 0 is")
        return self.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        return float(self._scalar())

    def __int__(self) -> int:
        return int(self._scalar())

    def __index__(self) -> int:
        if self.dtype not in _arrays.INTEGERS:
            raise TypeError(f"a tensor of {self.dtype} is not an index")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec else str(self)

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
