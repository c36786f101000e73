"""Tokenizes whole corpora into Megatron, Parquet or JSON-lines shards, here or on a Ray cluster."""

from gputok.corpus.batches import BatchEncoder

__all__ = ["BatchEncoder"]
