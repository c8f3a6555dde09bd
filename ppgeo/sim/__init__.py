"""Closed-loop driving in a simulator: record an expert, score a policy, or train one by reinforcement learning."""
