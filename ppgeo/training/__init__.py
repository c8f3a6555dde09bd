"""The training loop that every stage uses, with its sampling, optimiser, checkpoints and run folders."""
