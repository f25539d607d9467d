"""Questions about a node, which take no session."""

from . import _native
from ._connection import Connection, Path
from ._info import (
    BackendInfo,
    DeviceInfo,
    KernelInfo,
    ModuleInfo,
    NodeInfo,
    PathInfo,
    SessionInfo,
    WarningInfo,
)


class Node(Connection):
    """A connection that holds no device. The arguments are as for connect()."""

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        key: Path | None = None,
        server_key: Path | None = None,
        timeout: float | None = None,
    ) -> None:
        super().__init__(True, endpoint, None, None, key, server_key, timeout, True)

    def __repr__(self) -> str:
        return f"<devclient.Node at {self.endpoint}>"

    def ping(self) -> None:
        _native.node_ping(self._connection)

    def info(self) -> NodeInfo:
        record = _native.node_info(self._connection)
        record["devices"] = [DeviceInfo(**device) for device in record["devices"]]
        return NodeInfo(**record)

    def diagnose(self) -> list[BackendInfo]:
        """Has the daemon look afresh for each vendor's driver, libraries and devices."""
        backends = _native.node_diagnose(self._connection)["backends"]
        for record in backends:
            for paths in ("libraries", "device_files"):
                record[paths] = [PathInfo(**path) for path in record[paths]]
            record["warnings"] = [WarningInfo(**warning) for warning in record["warnings"]]
        return [BackendInfo(**record) for record in backends]

    def sessions(self) -> list[SessionInfo]:
        """Every session for an admin, else the user's own."""
        return [SessionInfo(**record) for record in _native.node_sessions(self._connection)]

    def end_session(self, id: int) -> None:
        _native.node_end_session(self._connection, id)

    def modules(self) -> list[ModuleInfo]:
        """The published modules."""
        return [ModuleInfo(**record) for record in _native.node_modules(self._connection)]

    def drop_module(self, name: str, device: str | None = None) -> None:
        """Takes the name away, by default on every device. Those who have it attached keep it."""
        _native.node_drop_module(self._connection, name, device)

    def kernels(self, device: str | None = None) -> list[KernelInfo]:
        return [KernelInfo(**record) for record in _native.node_kernels(self._connection, device)]
