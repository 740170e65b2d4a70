# What knowing the true environment achieves.
_by_family_: true
