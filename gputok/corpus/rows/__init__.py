"""From records to rows of ids, and back."""
