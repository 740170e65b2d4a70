# A saved Stable-Baselines3 model. Its files are pickles, which can run code: name only files that you trust.
_target_: rlbench.gym.sb3.Sb3Model
_family_: gym
path: ???  # the .zip file that model.save wrote
algo: null  # ppo, a2c, dqn, sac, td3, ddpg, one of sb3-contrib's, or module.Class; null reads it from the file
deterministic: true  # false samples actions as in training
vecnormalize: null  # the file that VecNormalize.save wrote, used frozen; false if the model saw raw observations
