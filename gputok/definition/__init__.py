"""Stage one: the content of a tokenizer.json becomes a typed, checked `Definition`."""
