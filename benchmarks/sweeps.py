"""Sweeps against stock Hydra, and the report's growth.

Whole processes by the wall clock, the least of three runs (Hydra: one). Hydra runs 500 empty jobs with its default
launcher. rlbench solves 500 small games, each into a complete run folder, and then writes the table over seeds.
The report is timed on a real sweep of each size.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import RLBENCH, command_seconds, print_table

JOBS = 500
TINY = [RLBENCH, "-m", "env=left_right", "solver=online_mirror_descent", "solver.max_iter=3", "plot=false"]
EMPTY_HYDRA_APP = """
import hydra

@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(config):
    pass

main()
"""


def sweep_rows(folder: Path) -> Iterator[list[object]]:
    (folder / "app.py").write_text(EMPTY_HYDRA_APP)
    (folder / "config.yaml").write_text("seed: 0\n")
    seeds = f"seed=range({JOBS})"
    command_seconds([*TINY, "seed=0,1"], 1, folder)  # fills numba's cache
    stock = command_seconds([sys.executable, "app.py", "-m", seeds], 1, folder)
    yield ["stock Hydra, empty jobs", stock, 1.0]
    for label, more in [("rlbench", []), ("rlbench, one worker", ["launcher.workers=1"])]:
        seconds = command_seconds([*TINY, seeds, *more], 3, folder)
        yield [label, seconds, stock / seconds]


def report_rows(folder: Path) -> Iterator[list[object]]:
    for runs in (1000, 3000, 10_000):
        sweep = [*TINY, "solver.alpha=range(1,11)", f"seed=range({runs // 10})", f"out={runs}"]
        running = command_seconds(sweep, 1, folder)
        reporting = command_seconds([RLBENCH, "task=report", f"task.path={runs}"], 1, folder)
        yield [f"{runs:,}", running, reporting, 1000 * reporting / runs]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(f"{JOBS} jobs", ["", "seconds", "times as fast"], sweep_rows(Path(scratch)))
        header = ["runs", "sweep, s", "report with its page, s", "report, ms a run"]
        print_table("Growth", header, report_rows(Path(scratch)))
