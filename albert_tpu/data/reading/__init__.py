"""Record files: writing, finding, indexing, parsing and verifying them. No TensorFlow."""
