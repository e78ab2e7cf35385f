"""Whole-word n-gram masking in TensorFlow ops, for many examples at once.

It follows the same steps as static masking. The loop over candidate words stays a loop, and each
turn of it serves all examples.

Shapes: B examples, S sequence length, P predictions, W words, G the longest n-gram.
"""

import dataclasses

from albert_tpu.data.hashing import below, mix, uniform
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.pipeline.order import Draw, plain
from albert_tpu.data.settings import ExampleSettings, span_thresholds
from albert_tpu.runtime import tf

Features = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class MaskRule:
    """Named as the flags of create_pretraining_data, with their defaults."""

    vocabulary: VocabularyInfo
    max_predictions_per_seq: int
    masked_lm_prob: float
    ngram: int = ExampleSettings.ngram
    favor_shorter_ngram: bool = ExampleSettings.favor_shorter_ngram
    do_whole_word_mask: bool = ExampleSettings.do_whole_word_mask


def without_masks(features: Features) -> Features:
    """Puts the true ids of static records' targets back."""
    positions, real = features["masked_lm_positions"], features["masked_lm_weights"] > 0
    ids = _put(features["input_ids"], positions, features["masked_lm_ids"], real)
    return features | {"input_ids": ids}


def with_masks(features: Features, keys: tf.Tensor, rule: MaskRule) -> Features:
    """Chooses and disguises the targets of unmasked examples. `keys` [B] decide every draw."""
    ids, width = features["input_ids"], rule.max_predictions_per_seq
    counts = _count_targets(features, keys, rule)
    ranks = tf.broadcast_to(tf.range(1, width + 1), [tf.size(keys), width])
    real = ranks <= counts[:, -1:]
    positions = tf.where(real, tf.searchsorted(counts, ranks), 0)
    true_ids = tf.gather(ids, positions, batch_dims=1)

    disguise = below(mix(keys[:, None], Draw.DISGUISE, positions), 10)
    random_ids = _ordinary_ids(mix(keys[:, None], Draw.REPLACEMENT, positions), rule.vocabulary)
    mask = rule.vocabulary.special_ids["mask"]
    shown = tf.where(disguise < 8, mask, tf.where(disguise < 9, true_ids, random_ids))
    return features | {
        "input_ids": _put(ids, positions, shown, real),
        "masked_lm_positions": positions,
        "masked_lm_ids": tf.where(real, true_ids, 0),
        "masked_lm_weights": tf.cast(real, tf.float32),
    }


def _put(ids: tf.Tensor, positions: tf.Tensor, values: tf.Tensor, real: tf.Tensor) -> tf.Tensor:
    slots = tf.where(real)
    places = tf.stack([tf.cast(slots[:, 0], tf.int32), tf.gather_nd(positions, slots)], axis=1)
    return tf.tensor_scatter_nd_update(ids, places, tf.gather_nd(values, slots))


def _ordinary_ids(bits: tf.Tensor, vocabulary: VocabularyInfo) -> tf.Tensor:
    special = sorted(set(vocabulary.special_ids.values()))
    ids = below(bits, vocabulary.size - len(special))
    for skipped in special:
        ids += tf.cast(ids >= skipped, tf.int32)
    return ids


def _count_targets(features: Features, keys: tf.Tensor, rule: MaskRule) -> tf.Tensor:
    """Chooses the targets. [B, S]: how many there are up to and at each position."""
    ids, width = features["input_ids"], rule.max_predictions_per_seq
    if not rule.masked_lm_prob:
        return tf.zeros_like(ids)
    is_text = features["input_mask"] > 0
    for name in ("pad", "cls", "sep", "mask"):
        is_text &= tf.not_equal(ids, rule.vocabulary.special_ids[name])
    length = tf.cast(tf.reduce_sum(features["input_mask"], axis=1), tf.float64)
    budget = tf.clip_by_value(tf.cast(tf.round(length * rule.masked_lm_prob), tf.int32), 1, width)

    starts = features["token_boundary"] > 0 if rule.do_whole_word_mask else is_text
    ngram = min(rule.ngram, ids.shape[1])
    word_of_token, sizes = _words(is_text, starts, ngram)
    # Every example gets a target: its shortest word may pass the budget, and is cut only if it
    # also passes the record's width.
    raised = tf.clip_by_value(tf.reduce_min(sizes, axis=1), budget, ids.shape[1])
    spans = _span_lengths(keys, tf.shape(sizes)[1], rule)
    chosen = _choose_words(sizes, spans, raised, keys, ngram)
    counts = tf.cumsum(tf.gather(chosen, word_of_token, batch_dims=1), axis=1)
    return tf.minimum(counts, tf.where(raised > width, budget, raised)[:, None])


def _words(is_text: tf.Tensor, starts: tf.Tensor, ngram: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Each token's word [B, S], and each word's size in tokens [B, W].

    What isn't text counts as a word too large for any budget, so no span can pass through it.
    """
    after_text = tf.pad(is_text[:, :-1], [[0, 0], [1, 0]])
    starts = (starts & is_text) | tf.not_equal(is_text, after_text)
    word_of_token = tf.cumsum(tf.cast(starts, tf.int32), axis=1)
    rows, words = tf.shape(is_text)[0], tf.reduce_max(word_of_token[:, -1]) + ngram
    slots = word_of_token + tf.range(rows)[:, None] * words
    sizes = tf.math.unsorted_segment_sum(tf.cast(is_text, tf.int32), slots, rows * words)
    sizes = tf.reshape(sizes, [rows, words])
    return word_of_token, tf.where(sizes > 0, sizes, is_text.shape[1] + 1)


def _span_lengths(keys: tf.Tensor, words: tf.Tensor, rule: MaskRule) -> tf.Tensor:
    """[B, W]: the length in words of a span that starts at each word."""
    if rule.ngram == 1:
        return tf.ones([tf.size(keys), words], tf.int32)
    draws = uniform(mix(keys[:, None], Draw.SPAN, tf.range(words)))
    boundaries = span_thresholds(rule.ngram, rule.favor_shorter_ngram)[:-1]
    return tf.raw_ops.Bucketize(input=draws, boundaries=boundaries) + 1


def _choose_words(
    sizes: tf.Tensor, spans: tf.Tensor, budget: tf.Tensor, keys: tf.Tensor, ngram: int
) -> tf.Tensor:
    """[B, W]: 1 on the words to mask."""
    rows, words = tf.shape(sizes)[0], tf.shape(sizes)[1]
    candidates = sizes <= budget[:, None]
    ranks = below(mix(keys[:, None], Draw.WORD_ORDER, tf.range(words)), 2**31 - 1)
    # Other words come last, and all become word 0, which is [CLS] and never fits.
    order = tf.math.top_k(tf.where(candidates, ranks, -1), k=words)
    visits = tf.where(order.values >= 0, order.indices, 0)
    # [W, B]: for each turn, the word that each example tries, as an index into all words.
    visits = tf.transpose(visits + tf.range(rows)[:, None] * words)
    turns = tf.reduce_sum(tf.cast(candidates, tf.int32), axis=1)
    shortest = tf.reduce_min(sizes, axis=1)
    sizes, spans, steps = tf.reshape(sizes, [-1]), tf.reshape(spans, [-1]), tf.range(ngram)[:, None]

    @plain
    def unfinished(turn: tf.Tensor, budget: tf.Tensor, chosen: tf.Tensor) -> tf.Tensor:
        return tf.reduce_any((budget >= shortest) & (turn < turns))

    @plain
    def try_span(turn: tf.Tensor, budget: tf.Tensor, chosen: tf.Tensor) -> list[tf.Tensor]:
        first = tf.gather(visits, turn)
        span = first + steps  # [G, B]
        span_sizes = tf.gather(sizes, span)
        fits = (tf.cumsum(span_sizes) <= budget) & (steps < tf.gather(spans, first))
        taken = tf.cast(fits, tf.int32)
        taken *= 1 - tf.reduce_max(taken * tf.gather(chosen, span), axis=0)
        chosen = tf.tensor_scatter_nd_add(chosen, span[..., None], taken)
        return [turn + 1, budget - tf.reduce_sum(taken * span_sizes, axis=0), chosen]

    start = [tf.constant(0), budget, tf.zeros_like(sizes)]
    chosen = tf.while_loop(unfinished, try_span, start, parallel_iterations=1)[2]
    return tf.reshape(chosen, [rows, words])
