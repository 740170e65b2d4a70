"""GFlowNets on explicit DAGs: environments, exact flows, losses and the trainer.

Names are imported when first used, so only training loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlbench.dag.exact import quality, solve_exact  # noqa: F401
    from rlbench.dag.graph import Graph  # noqa: F401
    from rlbench.dag.toy import Hypergrid, Toy  # noqa: F401
    from rlbench.dag.trainer import Trainer, train  # noqa: F401

_EXPORTS = {
    "batch": ["Batch"],
    "builders": ["random_dag", "toy_dag"],
    "edge_table": ["read_graph"],
    "exact": [
        *("Solution", "solve_exact", "quality", "trajectory_entropy", "uniform_policy", "log_softmax", "log_target"),
        *("log_partition", "log_path_counts", "log_backward_policy", "log_visits", "log_terminating"),
    ],
    "graph": ["Graph"],
    "grid": ["hypergrid"],
    "gym_env": ["DagEnv"],
    "losses": ["tb", "db", "subtb", "fm", "fm_pooled", "vargrad", "fl_db", "log_z_estimates", "balance_residuals"],
    "models": ["MLP", "Table"],
    "policies": ["sample", "tabulate"],
    "settings": ["Training"],
    "toy": ["Hypergrid", "Toy", "ToyScorer"],
    "trainer": ["Trained", "Trainer", "train"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in _EXPORTS:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
