"""Verifies any records, and says what training on them would be like."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from albert_tpu.data.reading.record_checks import VerifiedBatch, verified_batches
from albert_tpu.data.record_set import RecordSet, held_out, open_records
from albert_tpu.data.repeats import RecordRepeats, repeat_warnings
from albert_tpu.data.settings import ExampleSettings
from albert_tpu.data.statistics import RecordStatistics
from albert_tpu.errors import Faults, Refused
from albert_tpu.progress import Progress, format_bytes
from albert_tpu.text.tokenizer import Tokenizer, load_tokenizer

FORMAT_VERSION = 1
_EXAMPLES_SHOWN = 3
# Dynamic records hold no masks, so their figures come from this much of what training would draw.
_DRAWN_TOKENS = 2**23
_DRAWN_TOKENS_AT_ONCE = 2**17
_MAX_FAULTS = 10


@dataclasses.dataclass(frozen=True)
class DecodedExample:
    """Without a vocabulary, the texts are ids with spaces between them."""

    # What the model is shown, masks included.
    text: str
    # The true text of each run of targets, in order.
    targets: list[str]
    sentence_label: int | None
    input_ids: list[int]
    masked_lm_positions: list[int]
    masked_lm_ids: list[int]

    def lines(self) -> list[str]:
        label = "" if self.sentence_label is None else f", sentence label {self.sentence_label}"
        return [
            f"Example of {len(self.input_ids)} tokens{label}:",
            f"  Input:   {_printable(self.text)}",
            f"  Targets: {_printable(' | '.join(self.targets))}",
        ]


@dataclasses.dataclass(frozen=True)
class Inspection:
    records: RecordSet
    held_out: RecordSet | None
    statistics: RecordStatistics
    # Without a vocabulary, the unknown token can't be told from others.
    knows_vocabulary: bool
    usual_copies: int
    repeated_share: float
    overlap_share: float | None
    examples: list[DecodedExample]

    def warnings(self) -> list[str]:
        asked = self.records.mask_settings.get("masked_lm_prob", ExampleSettings.masked_lm_prob)
        repeats = repeat_warnings(self.repeated_share, self.overlap_share or 0, "passages")
        return self.statistics.warnings(asked) + repeats

    def lines(self) -> list[str]:
        records = self.records
        lines = [
            f"{name} records: {each.num_records:,}, {format_bytes(_size(each))} in "
            f"{len(each.files)} file{'s' * (len(each.files) > 1)}, all verified"
            for name, each in (("Training", records), ("Held-out", self.held_out))
            if each
        ]
        lines.append(
            f"Shape: {records.max_seq_length} tokens, {records.max_predictions_per_seq} "
            f"predictions, {records.masking} masking"
        )
        if text := self._text_counts():
            lines.append(f"Training text: {text[0]:,} documents, {text[1]:,} tokens")
        for line in self.statistics.summary_lines():
            unknowable = line.startswith("Unknown") and not self.knows_vocabulary
            lines.append("Unknown tokens: not counted without a vocabulary" if unknowable else line)
        lines.append(f"Duplication: {self.repeated_share:.1%}")
        lines.append(f"Stored copies of a typical passage: {self.usual_copies}")
        if self.overlap_share is not None:
            lines.append(f"Overlap: {self.overlap_share:.1%} of held-out text is also trained on")
        return lines + [line for example in self.examples for line in ["", *example.lines()]]

    def as_json(self) -> dict[str, Any]:
        records, counted = self.records, self.statistics
        documents, tokens = self._text_counts() or (None, None)
        disguises = {
            "masked": counted.targets_masked,
            "kept": counted.targets_kept,
            "replaced": counted.targets_replaced,
        }
        return {
            "format_version": FORMAT_VERSION,
            "files": records.paths,
            "records": records.num_records,
            "bytes": _size(records),
            "eval_files": self.held_out.paths if self.held_out else [],
            "eval_records": self.held_out.num_records if self.held_out else 0,
            "masking": records.masking,
            "max_seq_length": records.max_seq_length,
            "max_predictions_per_seq": records.max_predictions_per_seq,
            "documents": documents,
            "tokens": tokens,
            "fill": counted.fill,
            "unknown_rate": counted.unknown_rate if self.knows_vocabulary else None,
            "masking_share": counted.masking_share,
            "target_shares": {name: n / max(counted.targets, 1) for name, n in disguises.items()},
            "label_share": counted.label_share,
            "usual_copies": self.usual_copies,
            "repeated_share": self.repeated_share,
            "overlap_share": self.overlap_share,
            "warnings": self.warnings(),
            "examples": [dataclasses.asdict(example) for example in self.examples],
        }

    def _text_counts(self) -> tuple[int, int] | None:
        """Documents and tokens, which only manifests know."""
        if not all(file.source for file in self.records.files):
            return None
        # Files that were made together each have a manifest, and all give the whole text's counts.
        counted = [source.manifest.statistics for source in self.records.sources]
        texts = {(each["documents"], each["tokens"]) for each in counted}
        return sum(documents for documents, _ in texts), sum(tokens for _, tokens in texts)


def inspect_data(
    input_file: str, *, eval_file: str | None = None, vocabulary_file: str | None = None
) -> Inspection:
    """Reads every record. Refuses with the first fault of each damaged file."""
    records = open_records(input_file)
    if eval_file is None:
        others = held_out(input_file)
    else:
        others = open_records(eval_file, split="eval", flag="--eval_file")
    tokenizer = _tokenizer(records, vocabulary_file or records.vocabulary_path)
    special = dataclasses.asdict(tokenizer.special) if tokenizer else {}
    special = records.vocabulary.special_ids if records.vocabulary else special
    statistics = RecordStatistics(records.max_seq_length, records.max_predictions_per_seq)
    repeats = RecordRepeats(_passes(records))

    def count(batch: dict[str, np.ndarray]) -> None:
        mask_id = special["mask"] if special else _usual_disguise(batch)
        statistics.add(batch, mask_id=mask_id, unk_id=special.get("unk"))

    for is_held_out, batch in _verify(records, others, tokenizer):
        repeats.add(batch.payloads, batch.ids, batch.stretches, held_out=is_held_out)
        if batch.features and not is_held_out:
            count(batch.features)
    if records.masking == "static":
        shown = records.sample(_EXAMPLES_SHOWN)
    else:
        for shown in _drawn_examples(records):
            count(shown)
    rows = range(min(_EXAMPLES_SHOWN, len(shown["input_ids"])))
    return Inspection(
        records=records,
        held_out=others,
        statistics=statistics,
        knows_vocabulary=bool(special),
        usual_copies=repeats.usual_copies(),
        repeated_share=repeats.repeated_share(),
        overlap_share=repeats.overlap_share() if others else None,
        examples=[_decode_example(shown, row, tokenizer) for row in rows],
    )


def _size(records: RecordSet) -> int:
    return sum(file.size for file in records.files)


def _tokenizer(records: RecordSet, path: str | None) -> Tokenizer | None:
    if not path:
        return None
    tokenizer, stored = load_tokenizer(path), records.vocabulary
    if stored and stored.fingerprint != tokenizer.fingerprint:
        raise Refused(
            f"{path} ({tokenizer.fingerprint}, {tokenizer.vocab_size} pieces) is not the "
            f"vocabulary in {records.sources[0].path} ({stored.fingerprint}, {stored.size} "
            "pieces). Name the one that the records were made with."
        )
    return tokenizer


def _passes(records: RecordSet) -> int | None:
    if records.masking == "dynamic":
        return 1
    if not all(file.source for file in records.files):
        return None
    return max(source.manifest.settings["dupe_factor"] for source in records.sources)


def _verify(
    records: RecordSet, others: RecordSet | None, tokenizer: Tokenizer | None
) -> Iterator[tuple[bool, VerifiedBatch]]:
    """Every batch, with whether it is held out."""
    sets = [records, others] if others else [records]
    progress, faults = Progress("Verifying records", sum(map(_size, sets))), Faults()
    vocab_size = tokenizer.vocab_size if tokenizer else None
    for each, file in [(owner, file) for owner in sets for file in owner.files]:
        with faults.collect():
            for batch in verified_batches(each, file, vocab_size, progress):
                yield each is others, batch
        if len(faults.messages) == _MAX_FAULTS:
            break
    faults.refuse_if_any()


def _usual_disguise(batch: dict[str, np.ndarray]) -> int | None:
    """The id of [MASK], known by standing at most targets."""
    shown = np.take_along_axis(batch["input_ids"], batch["masked_lm_positions"], axis=1)
    ids, counts = np.unique(shown[batch["masked_lm_weights"] > 0], return_counts=True)
    return int(ids[counts.argmax()]) if len(ids) else None


def _drawn_examples(records: RecordSet) -> Iterator[dict[str, np.ndarray]]:
    # Static records are inspected without TensorFlow.
    from albert_tpu.data.input import evaluation_batches

    batch_size = min(records.num_records, _DRAWN_TOKENS_AT_ONCE // records.max_seq_length)
    max_batches = _DRAWN_TOKENS // _DRAWN_TOKENS_AT_ONCE
    batches = evaluation_batches(records, batch_size=batch_size, max_batches=max_batches)
    for batch in batches.as_numpy_iterator():
        batch["input_mask"] = batch["example_ids"]
        if records.has_sentence_task:
            batch["next_sentence_labels"] = batch["sentence_order_labels"]
        yield {name: values[batch["example_weights"][:, 0] > 0] for name, values in batch.items()}


def _decode_example(
    batch: dict[str, np.ndarray], row: int, tokenizer: Tokenizer | None
) -> DecodedExample:
    """`batch` has the features of static records."""

    def decode(ids: np.ndarray) -> str:
        return tokenizer.decode(ids.tolist()) if tokenizer else " ".join(map(str, ids))

    shown = batch["input_ids"][row][batch["input_mask"][row] > 0]
    real = batch["masked_lm_weights"][row] > 0
    positions, true_ids = batch["masked_lm_positions"][row][real], batch["masked_lm_ids"][row][real]
    runs = np.split(true_ids, np.flatnonzero(np.diff(positions) != 1) + 1)
    labels = batch.get("next_sentence_labels")
    return DecodedExample(
        text=decode(shown),
        targets=[decode(run) for run in runs if len(run)],
        sentence_label=None if labels is None else int(labels[row, 0]),
        input_ids=shown.tolist(),
        masked_lm_positions=positions.tolist(),
        masked_lm_ids=true_ids.tolist(),
    )


def _printable(text: str) -> str:
    """Spells out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
