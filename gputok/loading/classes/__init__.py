"""The tokenizer classes that gputok stands in for, each as the document that gives the same ids.

To add one, write a module with a `TokenizerClass`, and list that in `choosing.CLASSES`.
"""
