"""The Python in the model cards."""

from albert_tpu.export.source import Source

_SAVED_MODEL = """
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

_TFLITE = """
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from albert_tpu.text import load_tokenizer

tokenizer = load_tokenizer("{file}", do_lower_case={lower}, keep_accents={accents})
ids = np.int32([[{cls}, *tokenizer.encode("A first text."), {sep}]])  # [CLS] text [SEP]
ids = np.pad(ids, [(0, 0), (0, {padding})], constant_values={pad})
mask = np.int32(ids != {pad})
model = Interpreter("model.tflite").get_signature_runner()
outputs = model(input_word_ids=ids, input_mask=mask, input_type_ids=np.zeros_like(ids))
print({{name: value.shape for name, value in outputs.items()}})
"""

_CHECKPOINT = """
import tensorflow as tf

checkpoint = tf.train.load_checkpoint({prefix!a})
print(checkpoint.get_tensor("bert/embeddings/word_embeddings").shape)
"""

_FROM_EXAMPLES = """
import tensorflow as tf

rows = {{"input_ids": [{cls}, {sep}], "input_mask": [1, 1], "segment_ids": [0, 0]}}
example = tf.train.Example()
for name, values in rows.items():
    example.features.feature[name].int64_list.value.extend(values + [0] * ({length} - len(values)))
model = tf.saved_model.load(".")
print(model.signatures["serving_default"](input=tf.constant([example.SerializeToString()])))
"""

_FROM_TOKENS = """
import tensorflow as tf

rows = {{"input_ids": [{cls}, {sep}, {sep}], "input_mask": [1, 1, 1], "segment_ids": [0, 0, 1]}}
inputs = {{name: tf.constant([row + [0] * ({length} - len(row))]) for name, row in rows.items()}}
model = tf.saved_model.load("saved_model")
print(model.signatures["serving_default"](**inputs))
"""


def saved_model(source: Source) -> dict[str, str]:
    output = '"pooled_output"]' if source.has_pooler else '"sequence_output"][:, 0]'
    return {
        "Use it": _SAVED_MODEL + (_ANSWERS if source.head else ""),
        "Fine-tune it under Keras 3": _KERAS.replace("OUTPUT", output),
    }


def tflite(source: Source) -> dict[str, str]:
    tokenizer = source.tokenizer
    code = _TFLITE.format(
        file=tokenizer.file_name,
        lower=tokenizer.do_lower_case,
        accents=tokenizer.keep_accents,
        padding=f"{source.seq_length} - ids.shape[1]",
        **vars(tokenizer.special),
    )
    return {"Use it": code}


def checkpoint(prefix: str) -> dict[str, str]:
    return {"Read it": _CHECKPOINT.format(prefix=f"./{prefix}")}


def serving(source: Source, *, parses_examples: bool) -> dict[str, str]:
    code = _FROM_EXAMPLES if parses_examples else _FROM_TOKENS
    return {"Serve it": code.format(length=source.seq_length, **vars(source.tokenizer.special))}
