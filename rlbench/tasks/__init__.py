"""The tasks, each written once against the family protocol."""
