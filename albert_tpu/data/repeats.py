"""How much of a text repeats, or is on both sides of the split: before records, and in them."""

import hashlib

import numpy as np

from albert_tpu.data.compiled import scramble

_MAX_SAMPLE = 2**20
_MAX_REPEATED_SHARE = 0.2
_MAX_OVERLAP_SHARE = 0.1
_ITEM = np.dtype([("hash", "u8"), ("held_out", "?")])
# Records don't mark their sentences, so passages of this many tokens stand in for them.
_PASSAGE_TOKENS = 16
# Truncation drops some of a passage's copies, so their count varies even in clean text.
_USUAL_SPREAD = 1.75


def range_hashes(ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A uint64 for each range of ids between neighbouring offsets, from its pairs of tokens."""
    pairs = ids.astype(np.uint64)
    pairs[1:] |= pairs[:-1] << np.uint64(32)
    pairs[offsets[:-1]] = ids[offsets[:-1]]
    return scramble(np.add.reduceat(scramble(pairs), offsets[:-1]))


class RepeatCounter:
    """Keeps the items with the lowest hashes: a bounded sample with every copy of each."""

    def __init__(self) -> None:
        self._parts = [np.empty(0, _ITEM)]
        self._size = 0
        self._ceiling = np.uint64(2**64 - 1)

    def add(self, hashes: np.ndarray, held_out: np.ndarray | bool) -> None:
        items = np.empty(len(hashes), _ITEM)
        items["hash"], items["held_out"] = hashes, held_out
        self._parts.append(items[hashes < self._ceiling])
        self._size += len(self._parts[-1])
        while self._size > _MAX_SAMPLE:
            self._ceiling >>= np.uint64(1)
            kept = np.concatenate(self._parts)
            self._parts = [kept[kept["hash"] < self._ceiling]]
            self._size = len(self._parts[0])

    def shares(self) -> tuple[float, float]:
        """Of items that copy an earlier one, and of held-out ones that are trained on too."""
        sample = np.concatenate(self._parts)
        hashes, held_out = sample["hash"], sample["held_out"]
        copies = len(hashes) - len(np.unique(hashes))
        leaked = int(np.isin(hashes[held_out], hashes[~held_out]).sum())
        return copies / max(len(hashes), 1), leaked / max(int(held_out.sum()), 1)

    def training_copies(self) -> np.ndarray:
        """How often each different item of the sample is trained on."""
        sample = np.concatenate(self._parts)
        return np.unique(sample["hash"][~sample["held_out"]], return_counts=True)[1]


def repeat_warnings(repeated_share: float, overlap_share: float, items: str) -> list[str]:
    """`items` names what was counted, such as "sentences"."""
    found = []
    if repeated_share > _MAX_REPEATED_SHARE:
        found.append(
            f"{repeated_share:.0%} of {items} are duplicates of others, and the model will learn "
            "them by heart. Remove the copies from the text."
        )
    if overlap_share > _MAX_OVERLAP_SHARE:
        found.append(
            f"Training and held-out text overlap: {overlap_share:.0%} of held-out {items} are in "
            "both, so evaluation will flatter the model. Remove the copies from the text."
        )
    return found


class RecordRepeats:
    """`passes` is how often static masking stored the text on purpose, if that is known."""

    def __init__(self, passes: int | None) -> None:
        self._passes = passes
        self._passages, self._records = RepeatCounter(), RepeatCounter()

    def add(
        self, payloads: list[bytes], ids: np.ndarray, stretches: np.ndarray, *, held_out: bool
    ) -> None:
        """No passage crosses a place where `stretches`, a number for each id, changes."""
        hashes, width = scramble(ids.astype(np.uint64)), 1
        while width < _PASSAGE_TOKENS:
            factor = scramble(np.array([width], np.uint64)) | np.uint64(1)
            hashes, width = hashes[:-width] * factor + hashes[width:], 2 * width
        whole = stretches[width - 1 :] == stretches[: 1 - width]
        self._passages.add(hashes[whole], held_out)
        digests = [hashlib.blake2b(payload, digest_size=8).digest() for payload in payloads]
        self._records.add(np.frombuffer(b"".join(digests), np.uint64), held_out)

    def usual_copies(self) -> int:
        """How often the middling passage is stored."""
        copies = self._passages.training_copies()
        return int(np.ceil(np.median(copies))) if len(copies) else 1

    def repeated_share(self) -> float:
        """Of the training records, the share that copies others, beyond the intended passes."""
        passes = self._passes or self.usual_copies()
        passages, records = self._passages.training_copies(), self._records.training_copies()
        excess = (passages - passes)[passages > passes * (1 if self._passes else _USUAL_SPREAD)]
        identical = records.sum() - len(records)
        return float(max(excess.sum() / max(passages.sum(), 1), identical / max(records.sum(), 1)))

    def overlap_share(self) -> float:
        """Of the held-out text, the share that is also trained on."""
        return max(self._passages.shares()[1], self._records.shares()[1])
