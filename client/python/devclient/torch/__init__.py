"""Runs a PyTorch model on a devd device, for inference.

    with devclient.connect("node7") as dev:
        model.to(dev)  # or devclient.torch.to(model, dev, weight_dtype="mxfp4")

Importing this imports torch, with its back-end plug-ins kept off, and teaches nn.Module.to() about
sessions.
"""

from . import _import_torch  # noqa: F401  It must come first.

# isort: split
from . import _patch
from ._checkpoint.attach import attach
from ._checkpoint.pretrained import from_pretrained
from ._report import report
from ._trace.gradient import GradientError
from ._weights.move import session_of, to

_patch.install()

__all__ = ["GradientError", "attach", "from_pretrained", "report", "session_of", "to"]

for _name in __all__:
    globals()[_name].__module__ = __name__
