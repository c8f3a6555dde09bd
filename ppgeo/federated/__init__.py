"""Fine-tunes one policy over vehicles that keep their logs, by federated averaging."""
