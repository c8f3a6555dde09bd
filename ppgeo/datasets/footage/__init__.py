"""The one frame reader: videos, image sequences and bags behind one type."""
