"""From footage to shards."""
