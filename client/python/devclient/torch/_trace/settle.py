"""Running tapes, and reading their results.

A storage changes only once all has gone well. So after Ctrl-C, a cancel or a lack of memory, what a
module has kept, such as a table, is still pending, and is computed when it is next used.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

import torch

from ..._tensor import Tensor
from .._graph.dtypes import TORCH_TYPES

if TYPE_CHECKING:
    from .lazy import Storage
    from .tape import Tape


def fetch(storages: Collection[Storage]) -> None:
    """Moves them to the host, in one round trip to each device."""
    if remote := [memory for memory in storages if memory.host is None]:
        settle([memory.tape for memory in remote], remote)


def settle(tapes: Iterable[Tape | None], wanted: Collection[Storage] = ()) -> None:
    """Queues what living tensors need of the tapes. What is not `wanted` stays on the device."""
    running = [tape for tape in dict.fromkeys(tapes) if tape is not None]
    try:
        with torch._C._DisableTorchDispatch():
            results = {memory: each for tape in running for memory, each in tape.run().items()}
            sources = {memory: results.get(memory, memory.resident) for memory in wanted}
            fetched = _read({memory: each for memory, each in sources.items() if each is not None})
    except BaseException:
        for tape in running:
            tape.forget_uploads()
        raise
    for memory, tensor in results.items():
        if memory.tape in running:  # unless another thread was quicker
            memory.resident, memory.tape = tensor, None
    for memory, values in fetched.items():
        if memory.host is None:
            memory.host = values
        memory.resident = None
    for tape in running:
        tape.is_spent = True


def _read(sources: Mapping[Storage, Tensor]) -> dict[Storage, torch.Tensor]:
    last = {tensor.session: memory for memory, tensor in sources.items()}
    targets, reads = {}, []
    for memory, tensor in sources.items():
        target = torch.empty(memory.size, dtype=TORCH_TYPES[tensor.dtype], device="cpu")
        targets[memory] = target
        if last[tensor.session] is memory:
            tensor._handle.tensor_read(target.data_ptr(), target.nbytes)
        else:
            reads.append(tensor._handle.read_start(target.data_ptr(), target.nbytes, target))
    for read in reads:
        read.read_finish()
    return targets
