"""The depth network, its predictions and its metrics."""
