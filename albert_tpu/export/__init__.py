"""Exports to SavedModel, transformers, TFLite and StyleTTS 2, each checked against its source.

`exporter.py` loads a `Source`, has one format's writer fill and check a temporary folder, adds the
card and hands the folder to a `Destination`. A writer takes the source and the folder, and gives
the card's `Contents`.
"""
