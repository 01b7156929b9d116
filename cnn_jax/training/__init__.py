"""Training and evaluation, for any model and task."""
