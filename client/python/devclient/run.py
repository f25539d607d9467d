"""usage: python -m devclient.run SCRIPT [ARGUMENT]...
       python -m devclient.run -m MODULE [ARGUMENT]...

Runs Python with PyTorch's back-end plug-ins kept off, for a host where one of them cannot load its
vendor's libraries. It leaves TORCH_DEVICE_BACKEND_AUTOLOAD alone if that is already set.
"""

import os
import sys

__all__: list[str] = []  # a program, with nothing to import

AUTOLOAD = "TORCH_DEVICE_BACKEND_AUTOLOAD"


def main() -> None:
    arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        sys.exit(0 if arguments else 2)
    os.environ.setdefault(AUTOLOAD, "0")
    # A new interpreter gives the script the very __main__, sys.path and tracebacks that it expects.
    ours = sys.orig_argv[1 : -len(arguments)]
    flags = ours[:-2] if ours[-2:] == ["-m", "devclient.run"] else []
    os.execv(sys.executable, [sys.executable, *flags, *arguments])


if __name__ == "__main__":
    main()
