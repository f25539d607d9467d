"""What the library reports. devclient.h describes each field, in the struct that is named.

Later versions add fields. The extension reads a struct by its class, so a class has its struct's
fields in order: an int is a uint64_t, a list a size_t and a pointer, a tuple a rank and a shape.
"""

from dataclasses import dataclass
from typing import NewType

DTypeName = NewType("DTypeName", str)  # of a dev_dtype_t; "" for none


@dataclass(frozen=True, kw_only=True)
class DeviceInfo:
    """dev_device_info_t."""

    name: str
    state: str
    description: str
    arch: str
    last_fault: str
    memory_used: int
    memory_total: int
    threads: int
    sessions: int
    worker_pid: int
    restarts: int
    ops: int
    device_ns: int
    bytes_written: int
    bytes_read: int


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    """dev_node_info_t."""

    version: str
    sessions: int
    devices: list[DeviceInfo]
    user: str
    admin: bool
    shared_memory: bool


@dataclass(frozen=True, kw_only=True)
class PathInfo:
    """dev_path_info_t."""

    path: str
    state: str
    detail: str


@dataclass(frozen=True, kw_only=True)
class WarningInfo:
    """dev_warning_info_t."""

    cause: str
    remedy: str


@dataclass(frozen=True, kw_only=True)
class BackendInfo:
    """dev_backend_info_t."""

    kind: str
    state: str
    cause: str
    remedy: str
    device_count: int
    libraries: list[PathInfo]
    device_files: list[PathInfo]
    warnings: list[WarningInfo]


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """dev_session_info_t."""

    id: int
    user: str
    device: str
    peer: str
    program: str
    state: str
    age_ms: int
    memory_used: int
    handles: int
    ops: int
    device_ns: int
    bytes_written: int
    bytes_read: int


@dataclass(frozen=True, kw_only=True)
class ModuleInfo:
    """dev_module_info_t."""

    name: str
    device: str
    owner: str
    state: str
    durability: str
    detail: str
    tensors: int
    bytes: int
    sessions: int
    users: str


@dataclass(frozen=True, kw_only=True)
class KernelInfo:
    """dev_kernel_info_t."""

    backend: str
    arch: str
    name: str
    ops: str
    origin: str
    why_off: str
    number: int


@dataclass(frozen=True, kw_only=True)
class SessionStats:
    """dev_session_stats_t."""

    shared_memory: bool
    round_trips: int
    commands: int
    bytes_written: int
    bytes_read: int


@dataclass(frozen=True, kw_only=True)
class EntryInfo:
    """dev_entry_info_t."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    tied_to: str
    scheme: str
    activation_dtype: DTypeName


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """dev_metadata_t."""

    key: str
    value: str


@dataclass(frozen=True, kw_only=True)
class Contents:
    """dev_contents_t."""

    bytes: int
    entries: list[EntryInfo]
    metadata: list[Metadata]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """dev_progress_t."""

    bytes: int
    bytes_done: int
    bytes_sent: int
