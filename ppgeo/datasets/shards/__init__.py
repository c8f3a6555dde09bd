"""Stores training clips, and reads them from disk or a URL."""
