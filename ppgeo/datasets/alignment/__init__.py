"""Checks a drive's labels against its picture: whether they are on the right clock, and where the vehicle stops.

`motion` samples how the camera turns and travels. `search` correlates that with the steering at many time offsets,
`check` decides from the result whether to keep, move or refuse the labels, and `stops` finds standing and reversing.
"""
