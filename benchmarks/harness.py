"""What the benchmarks share: peers in environments of their own, one-thread workers, and Markdown tables."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
RLBENCH = str(Path(sys.executable).with_name("rlbench"))
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
# Both sides get one thread, cached bytecode, and the BLAS kernel that their own library picks for this processor.
_UNSET = ("OPENBLAS_", "PYTHONDONTWRITEBYTECODE")
ONE_THREAD = {k: v for k, v in os.environ.items() if not k.startswith(_UNSET)} | dict.fromkeys(_THREADS, "1")


def peer_python(name: str) -> str:
    """The interpreter of a peer's environment, made on first use from benchmarks/peers/<name>.txt.

    Each line of that file holds the arguments of one `pip install`.
    """
    recipe = (ROOT / "benchmarks" / "peers" / f"{name}.txt").read_text()
    home = ROOT / ".peers" / name
    python, installed = str(home / "bin" / "python"), home / "installed.txt"
    if not installed.exists() or installed.read_text() != recipe:
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        for line in filter(None, (line.partition("#")[0].split() for line in recipe.splitlines())):
            pip = [python, "-m", "pip", "install", "-q", "--no-compile", "-c", str(ROOT / "constraints.txt")]
            subprocess.run([*pip, *line], check=True)
        installed.write_text(recipe)
    return python


def run_worker(python: str, module: str, *arguments: object) -> Any:
    """Run `python -m benchmarks.<module>` on one thread and return the JSON of its last line."""
    command = [python, "-m", f"benchmarks.{module}", *map(str, arguments)]
    output = subprocess.run(command, cwd=ROOT, env=ONE_THREAD, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def least_in_turns(*workers: Sequence[Any], turns: int = 3) -> list[dict[str, float]]:
    """Each worker's least times by name. They take turns, so that a slow spell of the machine decides no ratio."""
    rounds = [[run_worker(*worker) for worker in workers] for _ in range(turns)]
    return [{name: min(times[name] for times in runs) for name in runs[0]} for runs in zip(*rounds, strict=True)]


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The least CPU time of several calls, which leaves out compilation and cold caches."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def command_seconds(command: Sequence[str], repeats: int = 3, cwd: Path = ROOT) -> float:
    """The least wall time of a whole process over several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run(command, cwd=cwd, env=ONE_THREAD, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table row by row, with three significant digits."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{float(f'{value:.3g}'):,.0f}" if abs(value) >= 100 else f"{value:.3g}"
