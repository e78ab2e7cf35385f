"""A class or a score for a text or a pair of texts, from GLUE's files or the user's tables."""
