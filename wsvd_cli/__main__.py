"""The `wsvd` process."""

import gc
import sys


def main() -> None:
    """Run the command line."""
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    from wsvd_cli.cli.process import guard_streams, run

    guard_streams()
    code = run(sys.argv[1:])
    gc.freeze()  # spares the interpreter its slow teardown of numba and scipy
    sys.exit(code)


if __name__ == "__main__":
    main()
