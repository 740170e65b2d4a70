"""Any Gymnasium environment as a family: `env=gym`, with uniform, Python and Stable-Baselines3 policies."""
