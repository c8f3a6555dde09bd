"""Measures footage: corner tracks, camera motion, the crop and the mask."""
