"""Tokenizer files: reading them, a folder and its config, fetching from the Hub, and saving."""
