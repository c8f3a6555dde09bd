"""Measures footage with classical geometry: corner tracks, camera motion, calibration and the ego mask.

The modules build on each other in this order:

- `tracks` matches corners between two frames.
- `epipolar` solves the camera's motion from those matches.
- `curation` tells from both whether the vehicle is driving, and `pairs` runs tracking and solving in one call.
- `ego_mask` finds the vehicle's own parts in the picture, and `camera_fit` the horizon and the focal length.
- `calibration` applies all of these to frames that `pair_sampler` picks from a recording.
- `framed_footage` uses the calibration to crop new footage for a trained model.
"""
