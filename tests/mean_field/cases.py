"""What several of the mean-field tests share."""

from rlbench.mean_field import Environment


def as_users_game(env, mu0=None):
    """A built-in game behind plain functions with a dense kernel, as a user would write it."""
    mu0 = env.mu0 if mu0 is None else mu0
    return Environment(
        env.T, env.S, env.A, mu0, env.r_max, lambda _, t, L: env.reward(t, L), lambda _, t, L: env.prob(t, L)
    )


def curve(solver, env, max_iter=10, **options):
    """The exploitability of every iterate, with no early stop."""
    return solver.solve(env, max_iter=max_iter, atol=None, rtol=None, **options).exploitabilities
