"""The `rlbench` command: compose, dispatch, exit code."""

import argparse
import os
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from rlbench.core.errors import ConfigError, GateFailed, RunError
from rlbench.core.files import expanded
from rlbench.core.streams import globals_restored
from rlbench.core.version import VERSION
from rlbench.runs import help as help_pages
from rlbench.runs.build import bind
from rlbench.runs.catalog import GROUPS, Catalog, user_catalog
from rlbench.runs.config import Config, is_meta
from rlbench.runs.execute import describe
from rlbench.runs.process import SIGNALS
from rlbench.runs.single import run_single
from rlbench.runs.stored import StoredRun
from rlbench.runs.terminal import say
from rlbench.runs.yaml_files import to_yaml
from rlbench.sweeps.check import check
from rlbench.sweeps.expand import expand

# A run owns the global generators, the thread limits and the user's modules, so threads take turns.
_TURN = threading.RLock()


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}; settings are written key=value, see rlbench --help")


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir", action="append", type=Path, default=[])
    parser.add_argument("-cn", "--config-name")
    parser.add_argument("-h", "--help", action="store_true", default=not arguments)
    for flag in ("--list", "--dry-run", "--version"):
        parser.add_argument(flag, action="store_true")
    return parser.parse_intermixed_args(arguments)


def main(arguments: Sequence[str] | None = None, may_fork: bool = False) -> int:
    """Run a command line and return its exit code. Only a process that has started no threads `may_fork`."""
    with SIGNALS.watching():
        try:
            _dispatch(sys.argv[1:] if arguments is None else arguments, may_fork)
        except BaseException as error:
            with SIGNALS.held():
                return _exit_code(error)
    return 0


def run_from_python(overrides: Sequence[str]) -> StoredRun:
    arguments = list(overrides)
    if isinstance(overrides, str) or not all(isinstance(argument, str) for argument in arguments):
        raise ConfigError('rlbench.run takes a list of strings, such as ["env=beach_bar", "env.n=10"]')
    with _TURN, SIGNALS.watching(), globals_restored():
        return StoredRun(_dispatch(arguments or ["task=solve"], may_fork=False))


def _dispatch(arguments: Sequence[str], may_fork: bool) -> Path:
    """Do what the arguments ask, and return the folder that holds the outcome."""
    flags = _parse(arguments)
    catalog, settings = user_catalog(flags.config_dir, flags.config_name, flags.settings)
    if flags.version or flags.list or flags.help:
        print(_information(flags, catalog, settings))
        return Path()
    sweep = expand(catalog, settings, flags.multirun)
    job = sweep.jobs[0].config
    if job["task"].get("_standalone_"):
        return _run_standalone(job, flags.dry_run)
    if flags.dry_run:
        bind("launcher", job["launcher"])
        print("---\n".join(to_yaml(entry.plan.stored) for entry in check(sweep)), end="")
        return Path()
    if sweep.is_single_local_run:
        return run_single(job).folder
    from rlbench.sweeps.sweep import run_sweep

    return run_sweep(sweep, may_fork)


def _run_standalone(job: Config, dry_run: bool) -> Path:
    """A task that reads folders, and needs no environment and no run folder of its own."""
    bound = bind("task", job["task"])
    task = bound.build()
    if dry_run:
        print(to_yaml({"task": {k: v for k, v in bound.settings.items() if k == "_name_" or not is_meta(k)}}), end="")
        return Path()
    task.write(job["out"] and expanded(job["out"]))
    return expanded(job["out"] or job["task"]["path"])


def _information(flags: argparse.Namespace, catalog: Catalog, settings: Sequence[str]) -> str:
    if flags.version:
        return f"rlbench {VERSION}"
    if flags.list:
        return help_pages.listing(catalog)
    choices = {key: name for key, _, name in (setting.partition("=") for setting in settings) if key in GROUPS}
    return help_pages.parameter_help(catalog, choices) if choices else help_pages.usage(catalog)


def _exit_code(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt) or SIGNALS.received:
        say("interrupted")
        return SIGNALS.exit_code
    if isinstance(error, BrokenPipeError):  # `rlbench --list | head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    if not isinstance(error, ConfigError | RunError | GateFailed | OSError | MemoryError):
        traceback.print_exception(error)
    say(f"error: {error if isinstance(error, GateFailed | RunError) else describe(error)}")
    return 2 if isinstance(error, ConfigError) else 3 if isinstance(error, GateFailed) else 1


if __name__ == "__main__":
    sys.exit(main())
