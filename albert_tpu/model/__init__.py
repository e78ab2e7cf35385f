"""ALBERT: its config, weights, checkpoints and mathematics.

The forward pass is `encoder.py`, on `layers.py`, with `heads.py` after it. `pretrained.py` opens a
trained model in any of the forms in `formats/`.

Shapes are written with B rows, S positions, N examples in a row, P targets in a row, R positions
that the heads read, T tokens computed, V pieces, E embedding width, H hidden width, I feed-forward
width, A heads and D = H / A.
"""
