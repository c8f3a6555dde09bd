"""What the formats that keep their labels in a table have in common.

A format parses its table into `labels.TableLabels`. `find` tells whether the table belongs to a video or names images,
and `video` or `images` builds the drive. `timing` works out which frame of a video each row describes.
"""
