"""Turns rows into the original's features, with whole-word n-gram masks drawn from their keys."""

import numpy as np

from albert_tpu.data.compiled import draw, kernel, scramble
from albert_tpu.data.examples.rows import PAYLOAD_PREFIX_BYTES, Rows, read_uint16
from albert_tpu.data.manifest import VocabularyInfo
from albert_tpu.data.reading.record_parsing import id_bytes
from albert_tpu.data.settings import ExampleSettings, span_thresholds
from albert_tpu.data.statistics import target_budgets

_MASKED, _PERMUTED = 1, 2


def masked_features(
    rows: Rows, settings: ExampleSettings, vocabulary: VocabularyInfo
) -> dict[str, np.ndarray]:
    special = vocabulary.special_ids
    shape = (len(rows), settings.max_seq_length)
    ids = np.full(shape, special["pad"], np.int32)
    real, segments, boundaries = np.zeros((3, *shape), np.int32)
    layout = (id_bytes(vocabulary.size), special["cls"], special["sep"])
    _lay_out(rows.data, rows.payload_starts, *layout, ids, real, segments, boundaries)

    lengths = rows.headers["tokens"].astype(np.int64) + settings.special_tokens
    budgets = target_budgets(lengths, settings.masked_lm_prob, settings.target_cap)
    positions, labels = np.zeros((2, len(rows), settings.target_width), np.int32)
    _mask_rows(
        ids,
        segments,
        boundaries if settings.do_whole_word_mask else real,
        lengths,
        budgets,
        scramble(rows.headers["key"]),
        np.array(span_thresholds(settings.ngram, settings.favor_shorter_ngram)),
        settings.target_cap,
        settings.do_permutation,
        special["mask"],
        np.delete(np.arange(vocabulary.size), list(special.values())),
        np.empty((4, settings.max_seq_length), np.int64),
        positions,
        labels,
    )
    features = {
        "input_ids": ids,
        "input_mask": real,
        "segment_ids": segments,
        "token_boundary": boundaries,
        "masked_lm_positions": positions,
        "masked_lm_ids": labels,
        "masked_lm_weights": (positions > 0).astype(np.float32),
    }
    if settings.sentence_order:
        features["next_sentence_labels"] = rows.headers["label"].astype(np.int32)[:, None]
    return features


@kernel
def _lay_out(
    data: np.ndarray,
    starts: np.ndarray,
    width: int,
    cls_id: int,
    sep_id: int,
    ids: np.ndarray,
    real: np.ndarray,
    segments: np.ndarray,
    boundaries: np.ndarray,
) -> None:
    """[CLS] first [SEP], and then second [SEP] if the row has a cut."""
    for row in range(len(starts)):
        tokens, cuts = read_uint16(data, starts[row] + 2), read_uint16(data, starts[row] + 4)
        first = read_uint16(data, starts[row] + PAYLOAD_PREFIX_BYTES) if cuts else tokens
        at = starts[row] + PAYLOAD_PREFIX_BYTES + 2 * cuts
        bits = data[at + tokens * width :]
        for token in range(tokens):
            position = token + (1 if token < first else 2)
            high = read_uint16(data, at + 2) << 16 if width == 4 else 0
            ids[row, position] = read_uint16(data, at) | high
            boundaries[row, position] = bits[token >> 3] >> (token & 7) & 1
            at += width
        length = tokens + 2 + cuts
        for position in (0, first + 1, length - 1):
            ids[row, position] = sep_id if position else cls_id
            boundaries[row, position] = 1
        for position in range(length):
            real[row, position] = 1
            segments[row, position] = position > first + 1


@kernel
def _mask_rows(
    ids: np.ndarray,
    segments: np.ndarray,
    boundaries: np.ndarray,
    lengths: np.ndarray,
    budgets: np.ndarray,
    states: np.ndarray,
    thresholds: np.ndarray,
    cap: int,
    permute: bool,
    mask_id: int,
    ordinary_ids: np.ndarray,
    scratch: np.ndarray,
    positions: np.ndarray,
    labels: np.ndarray,
) -> None:
    for row in range(len(ids)):
        state, length, budget = states[row : row + 1], lengths[row], budgets[row]
        count = _find_words(segments[row], boundaries[row], length, scratch[0], scratch[1])
        starts, ends, order, marks = scratch[0][:count], scratch[1], scratch[2], scratch[3]
        for position in range(length):
            marks[position] = 0
        for mark in range(_MASKED, (_PERMUTED if permute else _MASKED) + 1):
            taken = _choose_spans(starts, ends, order, budget, thresholds, state, mark, marks)
            if budget and not taken and mark == _MASKED:
                _choose_shortest_word(starts, ends, budget, cap, marks)
        _apply(
            ids[row],
            marks[:length],
            mask_id,
            ordinary_ids,
            state,
            order,
            positions[row],
            labels[row],
        )


@kernel
def _find_words(
    segments: np.ndarray, boundaries: np.ndarray, length: int, starts: np.ndarray, ends: np.ndarray
) -> int:
    count, in_word = 0, False
    for position in range(1, length - 1):
        if segments[position] != segments[position + 1]:  # The first [SEP].
            in_word = False
            continue
        if boundaries[position] or not in_word:
            starts[count] = position
            count += 1
        ends[count - 1], in_word = position + 1, True
    return count


@kernel
def _choose_spans(
    starts: np.ndarray,
    ends: np.ndarray,
    order: np.ndarray,
    budget: int,
    thresholds: np.ndarray,
    state: np.ndarray,
    mark: int,
    marks: np.ndarray,
) -> int:
    """Marks spans from words in random order until the budget is spent. Returns their tokens."""
    count, taken = len(starts), 0
    for word in range(count):
        order[word] = word
    for visited in range(count):
        if taken >= budget:
            break
        pick = visited + int(draw(state) * (count - visited))
        first, order[pick] = order[pick], order[visited]
        chance, words = draw(state), 1
        while chance >= thresholds[words - 1]:
            words += 1
        start = end = starts[first]
        for word in range(first, min(first + words, count)):
            if starts[word] != end or ends[word] - start > budget - taken:
                break
            end = ends[word]
        overlap = 0
        for position in range(start, end):
            overlap |= marks[position]
        if not overlap:
            for position in range(start, end):
                marks[position] = mark
            taken += end - start
    return taken


@kernel
def _choose_shortest_word(
    starts: np.ndarray, ends: np.ndarray, budget: int, cap: int, marks: np.ndarray
) -> None:
    """When no word fits the budget, goes over it. Only a word over the cap is masked in part."""
    start, size = starts[0], ends[0] - starts[0]
    for word in range(1, len(starts)):
        if ends[word] - starts[word] < size:
            start, size = starts[word], ends[word] - starts[word]
    for position in range(start, start + (size if size <= cap else budget)):
        marks[position] = _MASKED


@kernel
def _apply(
    ids: np.ndarray,
    marks: np.ndarray,
    mask_id: int,
    ordinary_ids: np.ndarray,
    state: np.ndarray,
    permuted: np.ndarray,
    positions: np.ndarray,
    labels: np.ndarray,
) -> None:
    targets = shuffled = 0
    for position in range(len(marks)):
        if not marks[position]:
            continue
        positions[targets], labels[targets] = position, ids[position]
        targets += 1
        chance = draw(state)
        if marks[position] == _PERMUTED:
            permuted[shuffled] = position
            shuffled += 1
            other = permuted[int(chance * shuffled)]
            ids[position], ids[other] = ids[other], ids[position]
        elif chance < 0.8:
            ids[position] = mask_id
        elif chance >= 0.9:
            ids[position] = ordinary_ids[int(draw(state) * len(ordinary_ids))]
