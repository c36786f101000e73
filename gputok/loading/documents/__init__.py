"""A document is the content of a tokenizer.json: these modules build, check and rewrite one."""
