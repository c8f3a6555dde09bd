"""Fine-tunes one policy across a fleet of vehicles by federated averaging, so that their logs never leave them.

In each round the server sends the current weights to every vehicle. Each vehicle trains them on its own logs and sends
them back, and the server averages the results, weighted by the vehicles' numbers of frames.
"""
