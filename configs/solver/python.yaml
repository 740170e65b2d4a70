# Your own update, learner or loss.
_by_family_: true
