"""Driving logs: camera frames with steering and other labels. `find.read_drives` reads any format into a `Drive`."""
