"""MF-OMO's settings and the games that it suits. The optimisation, which needs torch, is in omo_descent.py."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

import numpy as np

from rlbench.core.errors import ConfigError, NotApplicable
from rlbench.core.search import Range, Space
from rlbench.core.types import FloatArray, NonNegativeFloat, PositiveFloat, PositiveInt
from rlbench.core.validation import checked
from rlbench.mean_field.arrays import real_array
from rlbench.mean_field.game import Evaluation, Game
from rlbench.mean_field.solving import Algorithm

Loss = Literal["l1", "l2", "l1_l2"]


class MFOMO(Algorithm):
    """Minimise the violation of the equilibrium conditions over a mean field L and its dual variables z and y.

    Guo, Hu and Zhang (2022), "MF-OMO: An Optimization Formulation of Mean-Field Games".

    Args:
        L, z, y: Start values, of shape (T + 1,) + S + A, the same, and (T + 1,) + S. Flat arrays will do.
        u, v, w: Start values of the parameterized form; v has one entry more than z.
        loss: The norm of the three terms; "l1_l2" squares both residuals but not the complementarity.
        c1, c2, c3: The weights of the flow residual, the Bellman residual and the complementarity.
        rb_freq: Rebalance c1 and c2 this often: times `m2` if its term exceeds the others `m1`-fold, and divided by
            `m2` if it is less than `m3` times each.
        optimizer: `{"name": a class of torch.optim, "config": its arguments}`.
        parameterize: Make L, z and y smooth functions of free variables, in place of projecting them.
        hat_init: Start z and y from the best response to the first L, and not from 0.
    """

    space: ClassVar[Space] = {
        "loss": ["l1", "l2", "l1_l2"],
        "c1": Range(0.01, 100, log=True),
        "c2": Range(0.01, 100, log=True),
        "rb_freq": Range(1, 201, step=10, nullable=True),
        "m1": [10.0, 100.0],
        "m2": [2.0, 4.0],
        "m3": Range(0.01, 1, step=0.09),
        "optimizer.name": ["SGD", "Adam"],
        "optimizer.config.lr": Range(1e-3, 1e3, log=True),
        "parameterize": [False, True],
        "hat_init": [False, True],
    }

    @checked
    def __init__(
        self,
        L: Any = None,
        z: Any = None,
        y: Any = None,
        u: Any = None,
        v: Any = None,
        w: Any = None,
        loss: Loss = "l1_l2",
        c1: NonNegativeFloat = 1.0,
        c2: NonNegativeFloat = 1.0,
        c3: NonNegativeFloat = 1.0,
        rb_freq: PositiveInt | None = None,
        m1: PositiveFloat = 10.0,
        m2: PositiveFloat = 2.0,
        m3: PositiveFloat = 0.1,
        optimizer: dict[str, Any] = {"name": "Adam", "config": {"lr": 0.1}},  # noqa: B006 (it is only read)
        parameterize: bool = False,
        hat_init: bool = True,
    ) -> None:
        self.loss, self.c1, self.c2, self.c3 = loss, c1, c2, c3
        self.rb_freq, self.m1, self.m2, self.m3 = rb_freq, m1, m2, m3
        self.parameterize, self.hat_init = parameterize, hat_init
        for key in optimizer.keys() - {"name", "config"}:
            raise ConfigError(
                f"optimizer takes a name and a config, got {key!r}; write {{name: SGD, config: {{lr: 1}}}}"
            )
        # On the command line, optimizer.name=SGD or optimizer.config.lr=1 replaces the whole mapping.
        self.optimizer = {"name": "Adam", "config": {"lr": 0.1}} | optimizer
        given = {"L": L, "z": z, "y": y, "u": u, "v": v, "w": w}
        self.starts = {name: real_array(value, name) for name, value in given.items() if value is not None}
        for name in self.starts.keys() - set("uvw" if parameterize else "Lzy"):
            raise ConfigError(f"{name} is a start value for parameterize={not parameterize}; set that, or remove it")

    def check(self, game: Game) -> None:
        if not game.differentiable:
            raise NotApplicable(
                "mf_omo needs gradients of reward_fn and transition_fn, and NumPy functions have none; "
                "write them in torch and make mu0 a tensor, or use auto or mf_omi"
            )
        if not 0 < game.env.r_max < np.inf:
            raise NotApplicable(f"mf_omo bounds its variables by r_max, which must be positive, got {game.env.r_max}")
        self.start_values(game)
        from rlbench.mean_field import omo_descent

        omo_descent.make_optimizer(self.optimizer, np.zeros(1))
        if game.calls_user:
            omo_descent.require_gradients(game)

    def iterates(self, game: Game, start: Evaluation) -> Iterator[Evaluation]:
        from rlbench.mean_field.omo_descent import descend

        return descend(self, game, start)

    def start_values(self, game: Game) -> dict[str, FloatArray]:
        """The start values that were given, flat."""
        steps, n, m = game.shape
        sizes = dict.fromkeys("Lzu", steps * n * m) | dict.fromkeys("yw", steps * n) | {"v": steps * n * m + 1}
        for name, value in self.starts.items():
            if value.size != sizes[name] or not np.isfinite(value).all():
                raise ConfigError(f"{name} must hold {sizes[name]} finite numbers here, got shape {value.shape}")
            if name == "L" and value.min() < 0:
                raise ConfigError(f"L holds shares of the crowd, which cannot be negative, got {value.min():g}")
        return {name: value.astype(np.float64).ravel() for name, value in self.starts.items()}
