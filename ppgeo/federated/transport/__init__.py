"""Carries messages between a server and its vehicles, over Flower."""
