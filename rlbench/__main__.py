"""The console script: `main`, in a process that exists for it alone."""

import gc


def console() -> int:
    # Imports make millions of objects and no garbage. Searching them for cycles took 40% of a small run.
    gc.set_threshold(100_000)
    from rlbench.main import main

    code = main(may_fork=True)
    gc.freeze()  # nor need the interpreter search them as it exits
    return code


if __name__ == "__main__":
    raise SystemExit(console())
