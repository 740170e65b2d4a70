"""Write the made-up trial that `env.path=example` reads: `python -m benchmarks.counterfactual_example`.

Each week a patient gets a phone call or a clinic visit. Women report more pain at the same underlying severity,
and a visit is worth its cost only when pain is high. Some patients drop out.
"""

import csv

import numpy as np

from rlbench.counterfactual.logged import EXAMPLE

PATIENTS, WEEKS, DROPOUT = 200, 6, 0.03


def rows(rng):
    for patient in range(1, PATIENTS + 1):
        woman, present = int(rng.integers(2)), True
        pain, activity = 5 + woman + rng.normal(0, 1.1), 40 - 4 * woman + rng.normal(0, 8)
        for week in range(WEEKS + 1):
            clinic = int(rng.integers(2))
            relief = 2 + clinic * 0.9 * (pain - 5.2) + 0.03 * (activity - 40) + rng.normal(0, 0.5)
            decision = [("phone", "clinic")[clinic], f"{relief:.1f}"] if week < WEEKS else ["", ""]
            cells = [f"{pain:.1f}", f"{activity:.0f}", *decision] if present else [""] * 4
            yield [f"P{patient:03}", week, ("male", "female")[woman], *cells]
            pain, activity = (
                2.2 + 0.6 * pain + 0.5 * woman - 0.4 * clinic - 0.02 * (activity - 40) + rng.normal(0, 0.8),
                26 + 0.5 * activity - 1.2 * pain - woman + rng.normal(0, 6),
            )
            present &= rng.random() > DROPOUT


if __name__ == "__main__":
    with EXAMPLE.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["patient", "week", "sex", "pain", "activity", "care", "relief"])
        writer.writerows(rows(np.random.default_rng(0)))
