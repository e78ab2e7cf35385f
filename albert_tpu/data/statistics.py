"""What a set of records will teach: fill, masking, labels and unknown tokens."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from albert_tpu.data.settings import targets_needed

_MAX_UNKNOWN_RATE = 0.01
_MIN_FILL = 0.3
# A cap binds when it holds masking below this part of the share that was asked for.
_MIN_PART_OF_SHARE = 0.97
_MAX_LABEL_SKEW = 0.1


def target_budgets(lengths: np.ndarray, masked_lm_prob: float, cap: int) -> np.ndarray:
    """How many targets examples of these lengths get. Halves round to even, as in the original."""
    fewest = 1 if masked_lm_prob else 0
    return np.clip(np.rint(lengths * masked_lm_prob), fewest, cap).astype(np.int64)


@dataclasses.dataclass
class RecordStatistics:
    """Counts over examples. The shares are of real tokens, [CLS] and [SEP] included."""

    max_seq_length: int
    max_predictions_per_seq: int
    records: int = 0
    example_tokens: int = 0
    targets: int = 0
    records_at_cap: int = 0
    records_without_targets: int = 0
    targets_masked: int = 0
    targets_kept: int = 0
    targets_replaced: int = 0
    labels_0: int = 0
    labels_1: int = 0
    unknown_example_tokens: int = 0

    def add(
        self, batch: Mapping[str, np.ndarray], *, mask_id: int | None, unk_id: int | None
    ) -> None:
        """Counts a batch of static features. An id that isn't known leaves its figures out."""
        is_target = batch["masked_lm_weights"] > 0
        self.add_sizes(batch["input_mask"].sum(axis=1), is_target.sum(axis=1))
        shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], axis=1)
        shown, true = shown[is_target], batch["masked_lm_ids"][is_target]
        if mask_id is not None:
            masked, kept = _count(shown == mask_id), _count(shown == true)
            self.targets_masked += masked
            self.targets_kept += kept
            self.targets_replaced += len(shown) - masked - kept
        if unk_id is not None:
            in_view = _count((batch["input_ids"] == unk_id) & (batch["input_mask"] > 0))
            self.unknown_example_tokens += in_view - _count(shown == unk_id)
            self.unknown_example_tokens += _count(true == unk_id)
        if "next_sentence_labels" in batch:
            self.labels_0 += _count(batch["next_sentence_labels"] == 0)
            self.labels_1 += _count(batch["next_sentence_labels"] != 0)

    def add_sizes(self, lengths: np.ndarray, targets: np.ndarray) -> None:
        """Counts examples by their numbers of tokens and targets alone."""
        self.records += len(lengths)
        self.example_tokens += int(lengths.sum())
        self.targets += int(targets.sum())
        self.records_at_cap += _count(targets >= self.max_predictions_per_seq)
        self.records_without_targets += _count(targets == 0)

    def merge(self, other: "RecordStatistics") -> None:
        _, _, *counts = dataclasses.fields(self)
        for field in counts:
            setattr(self, field.name, getattr(self, field.name) + getattr(other, field.name))

    @property
    def fill(self) -> float:
        return self.example_tokens / max(self.records * self.max_seq_length, 1)

    @property
    def masking_share(self) -> float:
        return self.targets / max(self.example_tokens, 1)

    @property
    def unknown_rate(self) -> float:
        return self.unknown_example_tokens / max(self.example_tokens, 1)

    @property
    def label_share(self) -> float | None:
        """The share of label 1: swapped, or from another document."""
        labels = self.labels_0 + self.labels_1
        return self.labels_1 / labels if labels else None

    def summary_lines(self) -> list[str]:
        masking = f"Masking: {self.masking_share:.1%} of tokens are targets"
        if self.targets_masked + self.targets_kept + self.targets_replaced:
            masking += (
                f" ({self.targets_masked / self.targets:.0%} [MASK], "
                f"{self.targets_kept / self.targets:.0%} kept, "
                f"{self.targets_replaced / self.targets:.0%} replaced)"
            )
        lines = [
            f"Fill: {self.fill:.1%} of {self.max_seq_length} positions",
            f"Unknown tokens: {self.unknown_rate:.2%}",
            masking,
        ]
        if (share := self.label_share) is not None:
            lines.append(f"Sentence labels: {1 - share:.1%} are 0 and {share:.1%} are 1")
        return lines

    def cap_warning(self, masked_lm_prob: float) -> str | None:
        needed = targets_needed(self.max_seq_length, masked_lm_prob)
        if (
            self.max_predictions_per_seq >= needed
            or self.masking_share >= _MIN_PART_OF_SHARE * masked_lm_prob
            or self.records_at_cap <= 0.1 * self.records
        ):
            return None
        return (
            f"The cap on targets holds masking to {self.masking_share:.1%} of tokens. For "
            f"{masked_lm_prob:.0%}, use --max_predictions_per_seq={needed}. Static records must "
            "be made again with it."
        )

    def warnings(self, masked_lm_prob: float = 0.15) -> list[str]:
        """What would spoil a run, given the masking share that was asked for."""
        found = [warning] if (warning := self.cap_warning(masked_lm_prob)) else []
        if self.records_without_targets:
            found.append(
                f"{self.records_without_targets:,} of {self.records:,} records have no target, so "
                "they teach no words. Make them with --masked_lm_prob above 0."
            )
        if self.unknown_rate > _MAX_UNKNOWN_RATE:
            found.append(
                f"{self.unknown_rate:.1%} of tokens are unknown to the vocabulary. Make one for "
                "this text with train_vocab."
            )
        if self.records and self.fill < _MIN_FILL:
            found.append(
                f"Records are only {self.fill:.0%} full, so most of training goes on padding. Use "
                "a smaller --max_seq_length, or longer documents."
            )
        if self._labels_are_skewed():
            found.append(
                f"{self.label_share:.0%} of sentence labels are 1, where half should be, so the "
                "model can guess them. Make the records again from documents of several sentences."
            )
        return found

    def _labels_are_skewed(self) -> bool:
        if self.label_share is None:
            return False
        # Four standard deviations of a fair coin, so that a few records raise no false alarm.
        chance = 2 / (self.labels_0 + self.labels_1) ** 0.5
        return abs(self.label_share - 0.5) > max(_MAX_LABEL_SKEW, chance)


def _count(condition: np.ndarray) -> int:
    return int(np.count_nonzero(condition))
