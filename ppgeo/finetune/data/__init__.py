"""Turns labelled drives into training batches.

All frames are decoded once into one `LabelledFrames`. A "row" is an index into its arrays, and a split or a subset is
an array of rows.
"""
