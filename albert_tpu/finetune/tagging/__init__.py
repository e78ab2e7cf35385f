"""A tag for each word, from CoNLL and CoNLL-U files."""
