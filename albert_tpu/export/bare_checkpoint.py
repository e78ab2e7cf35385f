"""`export_checkpoints` as a function: the weights, without the optimiser's or the run's state."""

import functools
import json
import os

import numpy as np

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.export import checks
from albert_tpu.export.card import Contents
from albert_tpu.export.destination import Destination
from albert_tpu.export.exporter import build_and_publish
from albert_tpu.export.source import Source, load_source
from albert_tpu.model.checkpoint import Checkpoint, write_checkpoint
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.depth_growth import GROWING_LAYERS
from albert_tpu.model.pretrained import Pretrained
from albert_tpu.progress import log
from albert_tpu.text.beside_weights import vocabulary_in
from albert_tpu.text.terms import extends
from albert_tpu.text.tokenizer import read_vocabulary
from albert_tpu.training.state import GLOBAL_STEP

_EXAMPLE = """
import tensorflow as tf

checkpoint = tf.train.load_checkpoint({prefix!a})
print(checkpoint.get_tensor("bert/embeddings/word_embeddings").shape)
"""


def export_checkpoint(pretrained: Pretrained, prefix: str) -> None:
    folder, name = os.path.split(prefix)
    if not name or files.is_dir(prefix):
        raise Refused(
            f"--export_path={prefix} must be the start of the files' names, not a folder. Write "
            f"--export_path={os.path.join(prefix, 'model.ckpt')}."
        )
    destination = Destination(folder or ".", stem=f"{name}.")
    destination.check()
    beside, own = vocabulary_in(destination.folder), pretrained.own_pieces
    if beside and own and not extends(read_vocabulary(beside), own):
        raise Refused(
            f"{beside} is not the vocabulary of {pretrained.name}, and would be taken for that of "
            "the copy. Name an --export_path in another folder."
        )
    write = functools.partial(_write, name, pretrained.weights.growing_layers)
    build_and_publish(load_source(pretrained), destination, write)


def _write(name: str, growing_layers: int, source: Source, folder: str) -> Contents:
    prefix = os.path.join(folder, name)
    counts = {GLOBAL_STEP: 0} | ({GROWING_LAYERS: growing_layers} if growing_layers else {})
    write_checkpoint(prefix, source.weights | {k: np.array(n, np.int64) for k, n in counts.items()})
    reloaded = Checkpoint(prefix).read(source.weights)
    largest = checks.difference("The checkpoint", reloaded, source.weights)
    sentence = f"The checkpoint was read back, and its weights differ by at most {largest:g}."
    notes = ["The config and the vocabulary are not included. Keep the source's with it."]
    if growing_layers:
        notes.append(
            f"The model had grown to only {growing_layers} layers. Outside albert-tpu, set "
            f"num_hidden_layers to {growing_layers} in its config."
        )
        log.warning("%s", notes[-1])
    if lacking := _beyond_the_original(source.config):
        notes.append(
            f"The original can't run this model, as it has no {', '.join(lacking)}. Load it in "
            "albert-tpu, or use the export command for a SavedModel."
        )
        log.warning("%s", notes[-1])
    example = _EXAMPLE.format(prefix=f"./{name}")
    return Contents("a checkpoint", [sentence], {"Read it": example}, notes)


def _beyond_the_original(config: AlbertConfig) -> list[str]:
    settings = [f"{key}={json.dumps(getattr(config, key))}" for key in config.departures]
    return settings + (["hidden_act=gelu_erf"] if config.hidden_act == "gelu_erf" else [])
