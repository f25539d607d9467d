"""One copy of a checkpoint for many processes, under a name that is never taken for another's."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
from collections.abc import Iterator, Sequence

from torch import nn

from ... import _native
from ..._errors import NotFoundError, from_status
from ..._module import Module, pattern_for
from ..._session import Session
from .._weights.forms import Quantizing
from .folder import Folder
from .need import Need
from .source import Files, Published, Source

_ORIGIN = "from_pretrained"  # the key of the metadata that says what a module was made of


def _is_kept(session: Session, name: str) -> bool:
    with session.node() as node:
        rows = [(each.name, each.device, each.durability) for each in node.modules()]
    return (name, session.device.name, "kept") in rows


class Sharing(Files):
    """A checkpoint that is published as `devctl module load` would, each device with its share.

    Its files are opened only if the modules of that name cannot be known without them.
    """

    is_shared = True

    def __init__(
        self,
        sessions: Sequence[Session],
        folder: Folder,
        file: str | None,
        quantizing: Quantizing,
        name: str,
        keep: bool,
    ) -> None:
        if len({(each.endpoint, each.device.name) for each in sessions}) < len(sessions):
            raise from_status(
                "invalid argument", "a name has one module on a device: give one session for each"
            )
        super().__init__(sessions, folder, file)
        self._name, self._quantize, self._keep = name, quantizing.weight_dtype, keep
        self._stamp = f"{folder.stamp()}/{file or ''}"
        self._asked = f"weight_dtype={self._quantize!r}"
        if quantizing.overrides:
            self._asked += f", overrides={quantizing.overrides}"

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for name, entry in sorted(self.entries.items()):
            facts = name, entry.dtype, entry.shape, entry.tied_to, entry.activation_dtype
            digest.update(json.dumps(facts).encode())
            for piece in () if entry.tied_to else self.pieces(name):
                digest.update(piece)
        return digest.hexdigest()

    def _difference(self, module: Module) -> str | None:
        if _ORIGIN not in module.metadata:
            return "was not published by from_pretrained(): use attach()"
        origin = json.loads(module.metadata[_ORIGIN])
        if origin["stamp"] != self._stamp and origin["digest"] != self._digest:
            return f"holds other weights than {self.title} has: drop it"
        if origin["asked"] != self._asked:
            return f"was published with {origin['asked']}, not {self._asked}: drop it"
        return None

    def published(self) -> Source | None:
        """None unless these devices have all of it between them."""
        modules = []
        for session in self._sessions:
            with contextlib.suppress(NotFoundError):
                modules.append(session.attach(self._name))
        for module in modules:
            if difference := self._difference(module):
                raise from_status(
                    "state mismatch",
                    f'the module "{self._name}" on {module.session.device.name} {difference}, or '
                    "give another name",
                )
        found = Published(modules, self._name)
        origin = json.loads(modules[0].metadata[_ORIGIN]) if modules else {}
        if len(found.entries) != origin.get("entries"):
            return None
        for module in modules:
            if self._keep and not _is_kept(module.session, self._name):
                module.publish(self._name, keep=True)
        return found

    def _overrides(self, needs: list[Need]) -> list[str]:
        """For the entries whose names would not give them the types that their parameters get."""
        rules = {}
        for need in needs:
            for entry in (self.entries[name] for name in need.names):
                usual = _native.weight_dtype(
                    entry.name, entry.dtype, entry.shape, self._quantize, None
                )
                if usual != (need.on_load or entry.dtype):
                    rules[pattern_for(entry.name)] = need.on_load or "keep"
        return [f"{pattern}={dtype}" for pattern, dtype in rules.items()]

    def _load(self, model: nn.Module, needs: list[Need]) -> list[Module]:
        shares = self._shares(model, needs)
        homes = {name: session for session in shares for name in self._names(shares[session])}
        origin = {"stamp": self._stamp, "digest": self._digest, "asked": self._asked}
        self._state.set_metadata(_ORIGIN, json.dumps(origin | {"entries": len(self.entries)}))
        modules = []
        for session, share in shares.items():
            names = [
                name
                for name, entry in self.entries.items()
                if homes.get(entry.tied_to or name, self._sessions[0]) is session
            ]
            modules.append(self._state.load(session, names, self._quantize, self._overrides(share)))
        return modules

    def _publish(self, modules: list[Module]) -> Source:
        """Processes that loaded it at the same time end with the copy that has the name."""
        if found := self.published():
            return found
        for module in modules:
            module.publish(self._name, keep=self._keep)
        return self.published() or Published(modules, self._name)

    def modules(self, model: nn.Module, needs: list[Need]) -> Iterator[tuple[Module, list[Need]]]:
        return self._publish(self._load(model, needs)).modules(model, needs)
