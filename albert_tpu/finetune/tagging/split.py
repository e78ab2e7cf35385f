"""Sentences for a tagging head. A word's tag belongs to its first piece."""

import dataclasses
import itertools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from albert_tpu import files
from albert_tpu.finetune import metrics
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.problem import Context, Outputs, Problem, Scored
from albert_tpu.finetune.sequences import NO_LABEL, Encoded, Pieces, room_for_text
from albert_tpu.finetune.tables.grid import listing
from albert_tpu.finetune.tagging.conll import Sentence, TagChoice, labels_of, read_sentences
from albert_tpu.finetune.texts.table_writing import write_table
from albert_tpu.finetune.user_files import UserFiles, checked_share
from albert_tpu.progress import log
from albert_tpu.text.vocabulary import Tokenizer

PREDICTIONS = "predictions.conll"


def tagging_problem(named: UserFiles, choice: TagChoice, context: Context) -> Problem:
    # A trained model keeps to the column that it learned, unless a flag names another.
    if choice.tag_column is None and (kept := context.kept_head("tagging")):
        choice = dataclasses.replace(choice, tag_column=kept.reading.get("tag_column"))
    if named.reads_training_file(context.phases):
        sentences = read_sentences(str(named.train_file), choice)
        labels = tuple(labels_of(sentences))
        training, held_out = named.divide(sentences, context.phases, by_label=False)
        share = checked_share(held_out, context)
        head = context.new_head("tagging", labels, tag_column=choice.tag_column, held_out=share)
    else:
        head, training, held_out = context.trained_head("tagging"), [], []
    return context.problem(
        "tagging",
        head,
        named.parts(training, held_out, lambda path, _: read_sentences(path, choice)),
        lambda sentences: TagSplit(sentences, head, context.tokenizer),
    )


class TagSplit:
    scoring_rules = ""

    def __init__(self, sentences: Sequence[Sentence], head: Head, tokenizer: Tokenizer) -> None:
        self.sentences = sentences
        self._labels = head.labels
        self.has_labels = bool(sentences) and all(sentence.tags for sentence in sentences)
        self.best_by = "entity_f1" if metrics.marks_entities(head.labels) else "eval_accuracy"

        room = room_for_text(head.max_seq_length, 1)
        words = [word for sentence in sentences for word in sentence.words]
        pieces = Pieces.of(words, tokenizer).first(room)
        widths = np.maximum(pieces.lengths, 1)
        # For each word its sequence and its place there, and for each sequence its sentence.
        self._sequences, self._places = np.zeros((2, len(words)), np.int64)
        self._owners: list[int] = []
        lengths: list[int] = []
        numbered_widths = enumerate(widths.tolist())
        for owner, sentence in enumerate(sentences):
            used = room
            for word, width in itertools.islice(numbered_widths, len(sentence.words)):
                if used + width > room:
                    self._owners.append(owner)
                    lengths.append(0)
                    used = 0
                self._sequences[word], self._places[word] = len(lengths) - 1, used + 1
                used += width
                lengths[-1] = used + 2
        self._log_continued(head.max_seq_length)

        ends = np.cumsum(lengths, dtype=np.int64)
        starts = ends - np.array(lengths, np.int64)
        firsts = starts[self._sequences] + self._places
        ids = np.full(sum(lengths), tokenizer.special.unk, np.int32)
        ids[starts], ids[ends - 1] = tokenizer.special.cls, tokenizer.special.sep
        pieces.copy_to(ids, firsts)
        targets = {}
        if self.has_labels:
            self._true = self._number_tags()
            targets["label_ids"] = np.full(len(ids), NO_LABEL, np.int32)
            is_known = self._true < len(head.labels)
            targets["label_ids"][firsts[is_known]] = self._true[is_known]
        shaped = np.array(lengths, np.int32).reshape(-1, 1)
        self.encoded = Encoded(ids, shaped, shaped, targets)

    def describe(self, example: int) -> str:
        return self.sentences[self._owners[example]].source

    def score(self, outputs: Outputs) -> Scored:
        predicted = outputs["predictions"][self._sequences, self._places]
        confusion = metrics.confusion_matrix(self._true, predicted, len(self._labels))
        scores = {"eval_accuracy": metrics.accuracy(confusion)}
        if self.best_by == "entity_f1":
            true = [sentence.tags or () for sentence in self.sentences]
            scores |= metrics.entity_scores(true, self._predicted_tags(outputs))
        return Scored(scores, confusion, self._labels)

    def write_predictions(self, outputs: Outputs, folder: str) -> list[str]:
        """Each line has the word, any true tag and the prediction, as conlleval expects."""
        blocks = ("".join("\t".join(row) + "\n" for row in rows) for rows in self._rows(outputs))
        path = os.path.join(folder, PREDICTIONS)
        files.write_bytes(path, "\n".join(blocks).encode())
        return [path]

    def write_table(self, outputs: Outputs, path: str) -> None:
        names = ["sentence", "word", *["tag"] * self.has_labels, "prediction"]
        numbered = enumerate(self._rows(outputs), 1)
        write_table(path, names, ((number, *row) for number, rows in numbered for row in rows))

    def _rows(self, outputs: Outputs) -> Iterator[Iterator[tuple[str, ...]]]:
        for sentence, predicted in zip(self.sentences, self._predicted_tags(outputs), strict=True):
            true = [sentence.tags or ()] * self.has_labels
            yield zip(sentence.words, *true, predicted, strict=True)

    def _predicted_tags(self, outputs: Outputs) -> list[list[str]]:
        numbers = iter(outputs["predictions"][self._sequences, self._places].tolist())
        return [[self._labels[next(numbers)] for _ in each.words] for each in self.sentences]

    def _number_tags(self) -> np.ndarray:
        """Tags that the model lacks are numbered after its own, so that none is ever right."""
        tags = [tag for sentence in self.sentences for tag in sentence.tags or ()]
        if unseen := sorted(set(tags) - set(self._labels)):
            if len(unseen) > 1:
                # Refuses a column of words, whose confusion matrix would fill the memory.
                labels_of(self.sentences)
            first = next(each for each in self.sentences if unseen[0] in (each.tags or ()))
            log.warning(
                f"Tags that the model wasn't trained on count as errors: {listing(unseen, 5)}, "
                f"as in the sentence at {first.source}."
            )
            self._labels += tuple(unseen)
        numbers = {label: number for number, label in enumerate(self._labels)}
        return np.array([numbers[tag] for tag in tags])

    def _log_continued(self, max_seq_length: int) -> None:
        if long := [a for a, b in itertools.pairwise(self._owners) if a == b]:
            log.info(
                f"{len(set(long)):,} of {len(self.sentences):,} sentences are over "
                f"--max_seq_length={max_seq_length} and continue in further sequences, first "
                f"{self.sentences[long[0]].source}."
            )
