"""The one training loop, its checkpoints and run folders."""
