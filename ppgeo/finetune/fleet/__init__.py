"""One policy, fine-tuned over vehicles that keep their logs: federated averaging on Flower."""
