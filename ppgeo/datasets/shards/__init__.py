"""Stores training frames in a shards folder, and reads them from disk or from a URL.

A shards folder holds a manifest, and for each recording some tar files (the shards) with its frames and their corner
tracks, an index of where each frame lies in them, and an ego mask. Three words describe runs of frames:

- A span is an unbroken run of frames that show clean driving.
- A stretch is the part of a span that lies on one side of the split into training and validation.
- A clip is a few consecutive frames of a stretch: one training example.
"""
