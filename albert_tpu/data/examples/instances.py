"""Chooses each example's text and label: a pure function of a block's passages and a seed.

A passage is a row (start, stop, document): a range of tokens that no example crosses. An instance
is a row (first start, first end, second start, second end, label, whether a sentence was split).
`breaks` says what starts at each token, and `limit` is the most tokens of text in an example.
"""

import numpy as np

from albert_tpu.data.compiled import draw, kernel
from albert_tpu.data.examples.token_blocks import SENTENCE
from albert_tpu.data.settings import ExampleSettings

LABEL, SPLIT_SENTENCE = 4, 5


def make_instances(
    breaks: np.ndarray,
    passages: np.ndarray,
    donors: np.ndarray,
    settings: ExampleSettings,
    state: np.ndarray,
) -> np.ndarray:
    """One pass, as int64 [instances, 6]. Random next sentences come from the passages `donors`.

    With dynamic masking or no sentence task, the whole chunk is the first segment.
    """
    limit, short = settings.max_text_tokens, float(settings.short_seq_prob)
    if settings.full_sequences:
        return _full_chunks(passages, limit)
    out = np.empty((int((passages[:, 1] - passages[:, 0]).sum()), 6), np.int64)
    cuts = np.empty(2 * limit, np.int64)
    if settings.masking == "dynamic" or not settings.sentence_order:
        count = _chunks(breaks, passages, settings.sentence_order, limit, short, state, cuts, out)
    else:
        is_next = settings.random_next_sentence
        count = _pairs(breaks, passages, donors, is_next, limit, short, state, cuts, out)
    return out[:count].copy()


def text_lengths(instances: np.ndarray) -> np.ndarray:
    return instances[:, 1] - instances[:, 0] + instances[:, 3] - instances[:, 2]


def _full_chunks(passages: np.ndarray, limit: int) -> np.ndarray:
    """Cuts every `limit` tokens, even inside a word."""
    rows = [
        (start, *[min(start + limit, stop)] * 3, 0, 0)
        for first, stop, _ in passages.tolist()
        for start in range(first, stop, limit)
    ]
    return np.array(rows, np.int64).reshape(-1, 6)


@kernel
def _chunks(
    breaks: np.ndarray,
    passages: np.ndarray,
    paired: bool,
    limit: int,
    short_seq_prob: float,
    state: np.ndarray,
    cuts: np.ndarray,
    out: np.ndarray,
) -> int:
    count = 0
    for index in range(len(passages)):
        start, stop = passages[index, 0], passages[index, 1]
        while start < stop:
            # Drawn for each chunk: stored once, a document must not be short in every epoch.
            length = _draw_length(limit, short_seq_prob, state)
            if paired:
                end = _pair_chunk_end(breaks, start, stop, length, limit)
            elif start + length < stop:
                end = _end_at_word(breaks, start, start + length, min(start + limit, stop))
            else:
                end = stop
            if not paired or list_cuts(breaks, start, end, limit, cuts):
                row = out[count]
                row[0], row[1], row[2], row[3], row[LABEL] = start, end, end, end, 0
                row[SPLIT_SENTENCE] = paired and breaks[cuts[0]] != SENTENCE
                count += 1
            start = end
    return count


@kernel
def _pairs(
    breaks: np.ndarray,
    passages: np.ndarray,
    donors: np.ndarray,
    is_next: bool,
    limit: int,
    short_seq_prob: float,
    state: np.ndarray,
    cuts: np.ndarray,
    out: np.ndarray,
) -> int:
    count = 0
    for index in range(len(passages)):
        start, stop, document = passages[index, 0], passages[index, 1], passages[index, 2]
        length = _draw_length(limit, short_seq_prob, state)
        while start < stop:
            end = _pair_chunk_end(breaks, start, stop, length, limit)
            choices = list_cuts(breaks, start, end, limit, cuts)
            if choices:
                cut = cuts[int(draw(state) * choices)]
                row = out[count]
                row[0], row[1], row[2], row[3], row[LABEL] = start, cut, cut, end, 0
                row[SPLIT_SENTENCE] = breaks[cut] != SENTENCE
                heads = draw(state) < 0.5
                if heads and not is_next:
                    row[0], row[1], row[2], row[3], row[LABEL] = cut, end, start, cut, 1
                elif heads and _take_random_next(
                    breaks, donors, document, length, limit, state, row
                ):
                    # The unused text starts the next chunk, unless it is a last scrap.
                    end = end if row[SPLIT_SENTENCE] and end == stop else cut
                _truncate(breaks, limit, state, row)
                count += 1
            start = end
    return count


@kernel
def _take_random_next(
    breaks: np.ndarray,
    donors: np.ndarray,
    document: int,
    length: int,
    limit: int,
    state: np.ndarray,
    row: np.ndarray,
) -> bool:
    """Replaces the second segment with text of another document, if there is one."""
    first_try = int(draw(state) * len(donors))
    for step in range(len(donors)):
        donor = donors[(first_try + step) % len(donors)]
        if donor[2] == document:
            continue
        position = donor[0] + int(draw(state) * (donor[1] - donor[0]))
        start, bound = position, max(donor[0], position - limit)
        while start > bound and breaks[start] != SENTENCE:
            start -= 1
        # After half a sentence, only the start of a whole one would give the label away.
        if row[SPLIT_SENTENCE] or breaks[start] != SENTENCE:
            start = _word_start(breaks, position, bound)
        wanted = length - (row[1] - row[0])
        row[2], row[3] = start, _pair_chunk_end(breaks, start, donor[1], wanted, limit)
        row[LABEL] = 1
        return True
    return False


@kernel
def _truncate(breaks: np.ndarray, limit: int, state: np.ndarray, row: np.ndarray) -> None:
    """Trims the longer segment, at either end with equal chance, until the pair fits."""
    first_start, second_start = row[0], row[2]
    while row[1] - row[0] + row[3] - row[2] > limit:
        side = 0 if row[1] - row[0] > row[3] - row[2] else 2
        if draw(state) < 0.5:
            row[side] += 1
        else:
            row[side + 1] -= 1
    # Slide each segment back until it starts with a word.
    for side in range(0, 4, 2):
        shift = row[side] - _word_start(breaks, row[side], second_start if side else first_start)
        row[side] -= shift
        row[side + 1] -= shift


@kernel
def _draw_length(limit: int, short_seq_prob: float, state: np.ndarray) -> int:
    return 2 + int(draw(state) * (limit - 1)) if draw(state) < short_seq_prob else limit


@kernel
def _next_word(breaks: np.ndarray, position: int, bound: int) -> int:
    """The first word start after `position`, or `bound`."""
    position += 1
    while position < bound and not breaks[position]:
        position += 1
    return position


@kernel
def _word_start(breaks: np.ndarray, position: int, bound: int) -> int:
    """The last word start up to `position`, or `bound`."""
    while position > bound and not breaks[position]:
        position -= 1
    return position


@kernel
def _end_at_word(breaks: np.ndarray, floor: int, wanted: int, ceiling: int) -> int:
    """An end above `floor` and near `wanted`, inside a word only if none ends by `ceiling`."""
    end = _word_start(breaks, wanted, floor)
    return end if end > floor else _next_word(breaks, wanted - 1, ceiling)


@kernel
def _pair_chunk_end(breaks: np.ndarray, start: int, stop: int, length: int, limit: int) -> int:
    """Takes whole sentences, and two words at least, until there are `length` tokens.

    A sentence too long for an example is cut between words, and its rest starts the next chunk.
    """
    ceiling = min(start + limit, stop)
    second_word = _next_word(breaks, start, ceiling)
    wanted = min(max(start + length, second_word + 1), ceiling)
    sentence, end = wanted - 1, wanted
    while sentence > start and breaks[sentence] != SENTENCE:
        sentence -= 1
    while end < stop and breaks[end] != SENTENCE and end - sentence <= limit:
        end += 1
    if end - sentence > limit:
        end = _end_at_word(breaks, second_word, wanted, ceiling)
    # One word left over could make no pair: leave it another, or else take it along.
    if end < stop <= start + 2 * limit and _next_word(breaks, end, stop) == stop:
        earlier = _word_start(breaks, end - 1, second_word)
        return earlier if earlier > second_word and breaks[end] != SENTENCE else stop
    return end


@kernel
def list_cuts(breaks: np.ndarray, start: int, end: int, limit: int, cuts: np.ndarray) -> int:
    """Fills `cuts` with the inner sentence starts, or else word starts, and returns their count."""
    inner = breaks[start + 1 : end]
    count = 0
    for weakest in range(SENTENCE, 0, -1):
        for offset in range(len(inner)):
            if inner[offset] >= weakest:
                cuts[count] = start + 1 + offset
                count += 1
        if count:
            return count
    # A word that fills an example can't be kept whole anyway.
    cuts[0] = (start + end) // 2
    return 1 if end - start >= limit else 0
