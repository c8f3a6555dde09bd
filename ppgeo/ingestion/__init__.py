"""Turns footage into training shards.

`run` is the entry point. `sources` finds the recordings, `folder` ingests them in parallel, and `recording` takes each
one through calibration and curation (`series`) to its files. `copies` weeds out repeated footage, and `report` shows
the result.
"""
