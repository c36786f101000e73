"""Which shards a run makes, and how they reach the disk without loss."""
