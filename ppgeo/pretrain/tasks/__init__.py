"""The networks and training tasks of the two stages."""
