"""Carries messages between a server and its vehicles, using the Flower federated learning framework."""
