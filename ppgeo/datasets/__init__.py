"""Footage, curation, tracks, shards, driving logs and the synthetic drive."""
