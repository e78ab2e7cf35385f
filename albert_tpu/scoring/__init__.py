"""The `score` command: files of sentences or minimal pairs, judged by a pretrained model."""
