"""Whether a step of `fast` moves a model equally far at every width and depth.

    python benchmarks/coordinate_check.py [--optimizer=lamb]

Each model takes five steps on 2 x 32 tokens, and the root mean square of what
they change is fitted to a power of the size. A recipe whose rate carries over has powers near 0.
The method is that of Yang et al., arXiv 2203.03466. The same start with wrongly shared rates is
run too, and must fail.
"""

import argparse
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from albert_tpu.model import heads
from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig, load_config
from albert_tpu.model.encoder import Encoder, Tokens
from albert_tpu.model.layers import ACTIVATION_FUNCTIONS, Dense, LayerNorm
from albert_tpu.model.local_start import local_start, width_scale
from albert_tpu.optim import local_rates, updates
from albert_tpu.optim.updates import Optimizer
from albert_tpu.runtime import tf
from albert_tpu.training.pretraining.task import PretrainingTask, log_frequencies
from albert_tpu.training.task import Batch

WIDTHS, DEPTHS, SEEDS = (128, 256, 512, 1024, 2048), (2, 6, 12, 24), (1, 2, 3)
MOST_SLOPE = 0.15
# Each branch is meant to shrink with depth, so that their sum doesn't grow.
HELD_OVER_DEPTH = ("final states", "output logits")
_STEPS, _ROWS, _LENGTH, _TARGETS, _PIECES, _HEAD_SIZE, _MASK_ID = 5, 2, 32, 5, 1000, 32, 4
# The rate is that of `tiny`, however few the rows here.
_RATED_BATCH = 32
_COUNTS = 1e6 / np.arange(1, _PIECES + 1)
Shares = Callable[[AlbertConfig, str], Mapping[str, float]]
Weights = dict[str, tf.Tensor]


def wrongly_shared(config: AlbertConfig, optimizer: str) -> dict[str, float]:
    """One rate for all weights, and under Muon, steps whose entries are alike at any width."""
    kernels = (name for name in names.pretraining_shapes(config) if name.endswith("/kernel"))
    return dict.fromkeys(kernels, 1 / width_scale(config)) if optimizer == "muon" else {}


def matrices_only(shares: Shares) -> Shares:
    """The first steps of the biases and norms are large at any width, and hide the matrices'."""

    def with_others_held(config: AlbertConfig, optimizer: str) -> dict[str, float]:
        others = (name for name in names.pretraining_shapes(config) if not name.endswith("/kernel"))
        held = [*others, f"{names.EMBEDDING_PROJECTION}/kernel"]
        return {**shares(config, optimizer), **dict.fromkeys(held, 0.0)}

    return with_others_held


def sized(width: int, depth: int) -> AlbertConfig:
    return dataclasses.replace(
        load_config("tiny"),
        vocab_size=_PIECES,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=width // _HEAD_SIZE,
        num_hidden_layers=depth,
    )


def random_batch(rng: np.random.Generator) -> Batch:
    ids = rng.choice(_PIECES, (_ROWS, _LENGTH), p=_COUNTS / _COUNTS.sum())
    masked = rng.permuted(np.tile(np.arange(1, _LENGTH), (_ROWS, 1)), axis=1)[:, :_TARGETS]
    targets = np.take_along_axis(ids, masked, axis=1)
    np.put_along_axis(ids, masked, _MASK_ID, axis=1)
    positions = np.tile(np.arange(_LENGTH), (_ROWS, 1))
    whole_numbers = {
        "input_ids": ids,
        "segment_ids": positions >= _LENGTH // 2,
        "position_ids": positions,
        "example_ids": np.ones_like(ids),
        "masked_lm_positions": masked,
        "masked_lm_ids": targets,
        "cls_positions": np.zeros((_ROWS, 1)),
        "sentence_order_labels": rng.integers(2, size=(_ROWS, 1)),
    }
    return {name: tf.constant(v.astype(np.int32)) for name, v in whole_numbers.items()} | {
        "masked_lm_weights": tf.ones((_ROWS, _TARGETS)),
        "sentence_order_weights": tf.ones((_ROWS, 1)),
        "example_weights": tf.ones((_ROWS, 1)),
    }


def trained(
    config: AlbertConfig, start: Weights, batch: Batch, shares: Shares, optimizer: Optimizer
) -> Weights:
    task = PretrainingTask(config, token_counts=_COUNTS, mask_id=_MASK_ID, has_sentence_task=True)
    rate, own = local_rates.peak_rate(_RATED_BATCH, _STEPS), shares(config, optimizer)
    if optimizer == "muon":
        # At the full rate with no warm-up, the states change past recognition however it is shared.
        rate = local_rates.muon_rate(_RATED_BATCH, _STEPS) / 10
    state = {k: updates.Trained(w, tf.zeros_like(w), tf.zeros_like(w)) for k, w in start.items()}
    for _ in range(_STEPS):
        weights = {name: each.weight for name, each in state.items()}
        with tf.GradientTape() as tape:
            tape.watch(weights)
            sums = task.measure(weights, batch, tf.float32, moment=None)
            loss = sum(sums[name].total / sums[name].weight for name in task.loss_names)
        dense = [tf.convert_to_tensor(g) for g in tape.gradient(loss, list(weights.values()))]
        for name, gradient in zip(weights, tf.clip_by_global_norm(dense, 1.0)[0], strict=True):
            state[name] = updates.update(
                optimizer, name, state[name], gradient, rate * own.get(name, 1.0)
            )
    return {name: each.weight for name, each in state.items()}


def activations(config: AlbertConfig, weights: Weights, batch: Batch) -> dict[str, np.ndarray]:
    """The branches are taken before their norms, in every layer but the first."""
    encoder, scope = Encoder(config, weights), names.block_scope(0, 0)
    *inputs, final = encoder.block_outputs(Tokens(*(batch[name] for name in Tokens._fields)))
    stream = tf.concat(inputs, axis=0)  # [rows, S, H]

    def dense(part: str, vectors: tf.Tensor) -> tf.Tensor:
        return Dense(weights, f"{scope}/{part}", tf.float32)(vectors)

    flat = tf.reshape(stream, [-1, config.hidden_size])
    query, key, value = (
        tf.reshape(dense(part, flat), [len(stream), _LENGTH, -1, _HEAD_SIZE])
        for part in (names.QUERY, names.KEY, names.VALUE)
    )
    scores = tf.einsum("bqad,bkad->baqk", query, key) / math.sqrt(_HEAD_SIZE)
    mixed = tf.einsum("baqk,bkad->bqad", tf.nn.softmax(scores), value)
    attended = dense(names.ATTENTION_OUTPUT, tf.reshape(mixed, flat.shape))
    normed = LayerNorm(weights, f"{scope}/{names.ATTENTION_NORM}")(flat, attended)
    inner = ACTIVATION_FUNCTIONS[config.hidden_act](dense(names.FEED_FORWARD_IN, normed))
    found = {
        "attention branch": attended,
        "feed-forward branch": dense(names.FEED_FORWARD_OUT, inner),
        "attention logits": scores,
        "final states": final,
        "output logits": heads.masked_lm_logits(encoder, tf.reshape(final, [-1, final.shape[-1]])),
    }
    return {name: tensor.numpy() for name, tensor in found.items()}


def changes(
    config: AlbertConfig, seed: int, shares: Shares, optimizer: Optimizer
) -> dict[str, float]:
    arrays = local_start(config, log_frequencies(_COUNTS), seed)
    start = {name: tf.constant(array) for name, array in arrays.items()}
    batch = random_batch(np.random.default_rng(seed))
    before = activations(config, start, batch)
    after = activations(config, trained(config, start, batch, shares, optimizer), batch)
    return {name: float(np.sqrt(np.mean((after[name] - before[name]) ** 2))) for name in before}


def slopes(
    configs: Mapping[int, AlbertConfig],
    seeds: Sequence[int],
    shares: Shares,
    optimizer: Optimizer,
) -> dict[str, float]:
    """Of the log of each change against the log of the size, which is the key of `configs`."""
    sizes, found = [], defaultdict(list)
    for size, config in configs.items():
        for seed in seeds:
            sizes.append(size)
            for name, change in changes(config, seed, shares, optimizer).items():
                found[name].append(change)
    return {k: float(np.polyfit(np.log(sizes), np.log(v), 1)[0]) for k, v in found.items()}


def tell(title: str, found: dict[str, float]) -> None:
    verdict = "passes" if max(map(abs, found.values())) <= MOST_SLOPE else "fails"
    listed = ", ".join(f"{name} {slope:+.2f}" for name, slope in found.items())
    print(f"{title}, {verdict}: {listed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optimizer", choices=("muon", "lamb"), default="muon")
    optimizer = parser.parse_args().optimizer
    wide = {width: sized(width, 12) for width in WIDTHS}
    deep = {depth: sized(128, depth) for depth in DEPTHS}
    right = local_rates.rate_shares
    tell("fast, by width", slopes(wide, SEEDS, right, optimizer))
    # The widest take most of the time, and are not needed to show a failure.
    narrower = {width: config for width, config in wide.items() if width <= 512}
    for name, shares, widths in (("fast", right, wide), ("wrong", wrongly_shared, narrower)):
        of_matrices = slopes(widths, SEEDS, matrices_only(shares), optimizer)
        tell(f"{name}, by width, matrices only", of_matrices)
        by_depth = slopes(deep, SEEDS, shares, optimizer)
        tell(f"{name}, by depth", {measure: by_depth[measure] for measure in HELD_OVER_DEPTH})


if __name__ == "__main__":
    main()
