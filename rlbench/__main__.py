"""The console script: `main`, in a process that exists for it alone."""

import gc
import io
import sys


def console() -> int:
    # Imports make millions of objects and no garbage. Searching them for cycles took 40% of a small run.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show must not fail a run
    try:
        from rlbench.main import main
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
    code = main(may_fork=True)
    gc.freeze()  # nor need the interpreter search them as it exits
    return code


if __name__ == "__main__":
    raise SystemExit(console())
