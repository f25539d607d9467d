"""Questions about a node, which take no session."""

from ._connection import Connection, Path
from ._info import BackendInfo, KernelInfo, ModuleInfo, NodeInfo, SessionInfo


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
        self._connection.node_ping()

    def info(self) -> NodeInfo:
        return self._connection.node_info()

    def diagnose(self) -> list[BackendInfo]:
        """Has the daemon look afresh for each vendor's driver, libraries and devices."""
        return self._connection.node_diagnose()

    def sessions(self) -> list[SessionInfo]:
        """Every session for an admin, else the user's own."""
        return self._connection.node_sessions()

    def end_session(self, id: int) -> None:
        self._connection.node_end_session(id)

    def modules(self) -> list[ModuleInfo]:
        """The published modules."""
        return self._connection.node_modules()

    def drop_module(self, name: str, device: str | None = None) -> None:
        """Takes the name away, by default on every device. Those who have it attached keep it."""
        self._connection.node_drop_module(name, device)

    def kernels(self, device: str | None = None) -> list[KernelInfo]:
        return self._connection.node_kernels(device)
