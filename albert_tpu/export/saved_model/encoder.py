"""The encoder as a reusable SavedModel, with TF Hub's common API for text."""

import os
import tempfile
from collections.abc import Callable, Iterable
from typing import Any

from albert_tpu.export import checks, outputs
from albert_tpu.export.outputs import Outputs
from albert_tpu.export.source import Source
from albert_tpu.model import weights as names
from albert_tpu.model.dropout import Dropout
from albert_tpu.model.encoder import Encoder
from albert_tpu.model.layers import Activation
from albert_tpu.runtime import tf

_POSITIONS = "masked_lm_positions"
_ASSETS = {"spiece.model": "sp_model_file", "vocab.txt": "vocab_file"}


def save_encoder(source: Source, folder: str) -> None:
    config = source.config
    variables = source.variables()
    encoder = Encoder(config, variables)
    specs = outputs.specs(outputs.HUB_INPUTS)
    has_dropout = bool(config.hidden_dropout_prob or config.attention_probs_dropout_prob)

    # All the callables share this one's graphs, which keeps saving and loading quick.
    @tf.function(autograph=False)
    def traced(inputs: Outputs, drops: bool) -> Outputs:
        tokens = outputs.tokens_of(inputs)
        return outputs.encoded(encoder, tokens, _fresh_dropout(tokens.input_ids) if drops else None)

    def encode(inputs: Outputs, training: bool = False) -> Outputs:
        return traced({name: inputs[name] for name in specs}, training and has_dropout)

    def with_alias(inputs: Outputs, training: bool) -> Outputs:
        given = encode(inputs, training)
        return given | ({"default": given["pooled_output"]} if source.has_pooler else {})

    def masked_lm(inputs: Outputs, training: bool) -> Outputs:
        given = encode(inputs, training)
        return given | outputs.masked_lm(encoder, given, inputs[_POSITIONS])

    def sentence_order(inputs: Outputs, training: bool) -> Outputs:
        given = encode(inputs, training)
        return given | outputs.sentence_order(encoder, given)

    def part(call: Callable[[Outputs, bool], Outputs], head: Iterable[str], *more: str) -> Any:
        own = [*names.encoder_shapes(config), *names.pooler_shapes(config), *head]
        used = [variables[name] for name in dict.fromkeys(own) if name in variables]
        return _reusable(call, specs | outputs.specs(more), used)

    root = part(with_alias, ())
    if source.has_masked_lm:
        root.mlm = part(masked_lm, names.masked_lm_shapes(config), _POSITIONS)
    if source.has_sentence_order:
        root.sop = part(sentence_order, names.sentence_order_shapes(config))

    def serve(**inputs: tf.Tensor) -> Outputs:
        if source.head:
            return outputs.served(encoder, source.head, inputs)
        return {name: v for name, v in encode(inputs).items() if name != "encoder_outputs"}

    if source.head:
        root.task_variables = [variables[name] for name in source.head.own_shapes(config)]
    signature = tf.function(serve, autograph=False).get_concrete_function(**specs)
    with tempfile.TemporaryDirectory() as scratch:
        # With all of these among its assets, --init_checkpoint can open the export again.
        for path in source.describe_in(scratch):
            name = os.path.basename(path)
            setattr(root, _ASSETS.get(name, name.replace(".", "_")), tf.saved_model.Asset(path))
        lower_case = source.tokenizer.do_lower_case
        root.do_lower_case = tf.Variable(lower_case, trainable=False, name="do_lower_case")
        tf.saved_model.save(root, folder, signatures=signature)


def save_signature(
    source: Source,
    specs: Outputs,
    folder: str,
    serve: Callable[[Encoder, Outputs], Outputs] | None = None,
    activation: Activation | None = None,
) -> None:
    """A SavedModel that only serves: by default, the model's usual outputs."""
    variables = source.variables()
    encoder = Encoder(source.config, variables, activation=activation)

    @tf.function(autograph=False)
    def signature(**inputs: tf.Tensor) -> Outputs:
        return serve(encoder, inputs) if serve else outputs.served(encoder, source.head, inputs)

    root = tf.train.Checkpoint(variables=list(variables.values()))
    tf.saved_model.save(root, folder, signatures=signature.get_concrete_function(**specs))


def _fresh_dropout(ids: tf.Tensor) -> Dropout:
    keys = tf.random.uniform(tf.shape(ids), maxval=tf.int32.max, dtype=tf.int32)
    return Dropout(tf.bitcast(keys, tf.uint32))


def _reusable(
    call: Callable[[Outputs, bool], Outputs], specs: Outputs, variables: list[tf.Variable]
) -> Any:
    # A Checkpoint is the one public container that leaves these attribute names free.
    reusable = tf.train.Checkpoint()
    reusable.__call__ = tf.function(
        lambda inputs, training=False: call(inputs, training), autograph=False
    )
    for training in (False, True):
        reusable.__call__.get_concrete_function(specs, training=training)
    reusable.variables, reusable.trainable_variables = variables, list(variables)
    reusable.regularization_losses = []
    return reusable


def check_encoder(source: Source, folder: str) -> float:
    """Reloads it, and gives the largest difference of its outputs from the source's."""
    loaded, inputs = tf.saved_model.load(folder), checks.probe_inputs(source)
    encoder = source.encoder()
    encoded = outputs.encoded(encoder, outputs.tokens_of(inputs))
    served = loaded.signatures["serving_default"](**inputs)
    pairs = [(loaded(inputs), encoded), (served, outputs.served(encoder, source.head, inputs))]
    if source.has_masked_lm:
        positions = tf.cumsum(inputs["input_mask"][:, :2], axis=1, exclusive=True)
        expected = outputs.masked_lm(encoder, encoded, positions)
        pairs.append((loaded.mlm(inputs | {_POSITIONS: positions}), expected))
    if source.has_sentence_order:
        pairs.append((loaded.sop(inputs), outputs.sentence_order(encoder, encoded)))
    checks.check_vocabulary(source, os.path.join(folder, "assets"))
    return max(checks.difference("The SavedModel", *pair) for pair in pairs)
