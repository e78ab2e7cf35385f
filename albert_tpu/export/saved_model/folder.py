"""Writes and checks both SavedModels, and gives the card its examples."""

import os

from albert_tpu.export import checks
from albert_tpu.export.card import Contents
from albert_tpu.export.saved_model.encoder import check_encoder, save_encoder
from albert_tpu.export.source import Source
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer

_FORM = "a TF2 SavedModel"

_USE = """
import tensorflow as tf
import tensorflow_text  # Registers the preprocessor's ops.

preprocessor = tf.saved_model.load("preprocessor")
encoder = tf.saved_model.load("encoder")
inputs = preprocessor(tf.constant(["A first text.", "And a second."]))
print(encoder(inputs)["sequence_output"].shape)
"""
_ANSWERS = 'print(encoder.signatures["serving_default"](**inputs))\n'

_KERAS = """
import keras
import tensorflow as tf
import tensorflow_text  # Registers the preprocessor's ops.


class Albert(keras.layers.Layer):
    def __init__(self, path, **kwargs):
        super().__init__(**kwargs)
        self.encoder = tf.saved_model.load(path)
        # Keras trains only its own kind of variable. These wrap the encoder's, without a copy.
        self.wrapped = [keras.Variable(v, dtype="float32") for v in self.encoder.variables]

    def call(self, inputs, training=False):
        return self.encoder(inputs, training=bool(training))[OUTPUT


preprocessor = tf.saved_model.load("preprocessor")
inputs = preprocessor(tf.constant(["A fine film.", "A dull film."]))
labels = tf.constant([1, 0])

tokens = {name: keras.Input([None], dtype="int32", name=name) for name in inputs}
model = keras.Model(tokens, keras.layers.Dense(2)(Albert("encoder")(tokens)))
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
model.compile(keras.optimizers.Adam(2e-5), loss)
model.fit(inputs, labels, epochs=3)
"""

_PHONEMES = """
import tensorflow as tf

with open("encoder/assets/vocab.txt", encoding="utf-8") as file:
    symbols = [line.rstrip("\\n").partition("\\t")[0] for line in file][1:]
ids = {{symbol: index for index, symbol in enumerate(symbols)}}
# Fine-tuning puts a space before and after the phonemes.
row = tf.constant([[ids.get(symbol, {unknown}) for symbol in " ðə kˈæt "]])
inputs = {{"input_word_ids": row, "input_mask": tf.ones_like(row), "input_type_ids": 0 * row}}
encoder = tf.saved_model.load("encoder")
print(encoder.signatures["serving_default"](**inputs))
"""


def write_saved_model(source: Source, folder: str) -> Contents:
    encoder, preprocessor = (os.path.join(folder, name) for name in ("encoder", "preprocessor"))
    config, tokenizer = source.config, source.tokenizer
    # Each phoneme is one id, which needs no preprocessor.
    if isinstance(tokenizer, PhonemeTokenizer):
        note = (
            f"The encoder takes up to {config.max_position_embeddings} ids, one for each "
            "character of a text's phonemes in NFC, with one space between words."
        )
        example = _PHONEMES.format(unknown=tokenizer.special.unk)
        return Contents(_FORM, [_write_encoder(source, encoder)], {"Use it": example}, [note])

    # Imported late, since tensorflow-text brings Keras, which training has no use for.
    from albert_tpu.export.saved_model.preprocessor import check_preprocessor, save_preprocessor

    save_preprocessor(tokenizer, source.seq_length, preprocessor)
    sentences = [*check_preprocessor(tokenizer, preprocessor), _write_encoder(source, encoder)]
    note = (
        f"The encoder takes up to {config.max_position_embeddings} tokens. Under training=True, "
        f"dropout is {config.hidden_dropout_prob:g} on vectors and "
        f"{config.attention_probs_dropout_prob:g} on attention."
    )
    output = '"pooled_output"]' if source.has_pooler else '"sequence_output"][:, 0]'
    examples = {
        "Use it": _USE + (_ANSWERS if source.head else ""),
        "Fine-tune it under Keras 3": _KERAS.replace("OUTPUT", output),
    }
    return Contents(_FORM, sentences, examples, [note])


def _write_encoder(source: Source, folder: str) -> str:
    save_encoder(source, folder)
    return checks.agreement("The encoder", check_encoder(source, folder))
