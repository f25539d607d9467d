"""Finding a checkpoint's files, on a disk or on the hub."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._errors import from_status


def _local(checkpoint: str) -> Path | None:
    """None for a name on the hub. Of a repository in the hub's cache, the snapshot in use."""
    path = Path(checkpoint)
    if path.is_file():
        raise from_status("invalid argument", f"{checkpoint} is a file: give the model's folder")
    if (path / "refs/main").is_file():
        return path / "snapshots" / (path / "refs/main").read_text().strip()
    if os.path.isdir(checkpoint):
        return path
    if checkpoint[:1] in "/.~" or checkpoint.count("/") > 1:
        raise from_status("not found", f'there is no folder "{checkpoint}"')
    return None


class Folder:
    """`hub` has the options of a download. Of a model on the hub, only weights() fetches those."""

    def __init__(self, checkpoint: str, subfolder: str, hub: Mapping[str, Any]) -> None:
        from transformers.utils.hub import cached_file

        local = _local(checkpoint)
        self.title = f"the checkpoint {checkpoint}"
        self.name = checkpoint if local in (None, Path(checkpoint)) else str(local)
        self.where = {**hub, "subfolder": subfolder}  # with `name`, as transformers takes them
        self._subfolder, self._hub = subfolder, hub
        if cached_file(
            self.name,
            "adapter_config.json",
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
            **self.where,
        ):
            raise from_status(
                "invalid argument",
                f"{checkpoint} has a PEFT adapter: load its base model, and give that to "
                "peft.PeftModel.from_pretrained()",
            )
        self._is_local = local is not None
        self._root = (
            local
            or Path(cached_file(self.name, "config.json", **self.where) or "").parents[
                len(Path(subfolder).parts)
            ]
        )

    def stamp(self) -> str:
        """It changes whenever the files do, and takes no reading. A copy has another."""
        if not self._is_local:
            return f"{self._root.name}/{self._subfolder}"  # the commit
        folder = self._root / self._subfolder
        paths = sorted(p for p in folder.rglob("*") if p.suffix in (".json", ".safetensors"))
        stats = [(path, path.stat()) for path in paths if path.exists()]
        facts = [(p.relative_to(folder), s.st_ino, s.st_size, s.st_ctime_ns) for p, s in stats]
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def weights(self, file: str | None) -> Path:
        """The folder, or the `file` in it that a config names. A hub's other forms stay there."""
        if file and (os.path.isabs(file) or ".." in Path(file).parts):
            raise from_status(
                "invalid argument",
                f"the config's transformers_weights, {file}, is not in its folder",
            )
        if not self._is_local:
            from huggingface_hub import snapshot_download

            inside = os.path.join(self._subfolder, os.path.dirname(file or ""), "")
            snapshot_download(
                self.name,
                allow_patterns=[inside + "*.json", inside + "*.safetensors"],
                ignore_patterns=[inside + "*/*"] + [inside + "consolidated*"] * (not file),
                **{**self._hub, "revision": self._root.name},
            )
        return self._root / self._subfolder / (file or "")
