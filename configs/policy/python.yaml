# Your own class, function or object.
_target_: rlbench.core.imports.UserObject
target: ???  # its import path, module.name; the working directory is searched too
kwargs: {}  # its keyword arguments: policy.kwargs.NAME=VALUE
