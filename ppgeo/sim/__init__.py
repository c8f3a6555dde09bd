"""Closed-loop driving: simulators, an expert's logs, reinforcement learning, and the figures of trials."""
