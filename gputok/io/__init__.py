"""Reads and writes files: sequences, genomes, intervals and shards. Nothing here imports torch."""
