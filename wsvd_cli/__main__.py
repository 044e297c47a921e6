"""The `wsvd` process."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    """Run the command line, then leave without the interpreter's slow teardown of numba and scipy."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    from wsvd_cli.cli.process import run

    code = run(sys.argv[1:])
    atexit._run_exitfuncs()  # libraries remove their temporary folders in these
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(code)


if __name__ == "__main__":
    main()
