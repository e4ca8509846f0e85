"""The training loop, its optimiser and its run folder; prediction and scoring of datasets."""
