"""The export for TF Hub: an encoder and a preprocessor, with its common API for text."""
