"""Compares our pseudo-log-likelihoods of BLiMP's sentences with a calculation in transformers.

    python benchmarks/blimp_agreement.py BLIMP --peer_python=.venv-peer/bin/python

BLIMP is a JSON Lines file of pairs, or a folder of them. The peer tokenises by itself, and puts a
sentence's masked copies through the model as one batch, with the output layer only at the masks.
Both work in float32, and are timed from the loaded model to the last score.
"""

import argparse
import collections
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from machine import describe_machine

import albert_tpu

PEER = """
import json, sys, time, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model = transformers.BertForMaskedLM.from_pretrained(sys.argv[1]).eval()
texts, scores, started = json.load(sys.stdin), [], time.perf_counter()
with torch.inference_mode():
    for text in texts:
        ids = torch.tensor(tokenizer(text)["input_ids"])
        rows = torch.arange(len(ids) - 2)
        copies = ids.repeat(len(rows), 1)
        copies[rows, rows + 1] = tokenizer.mask_token_id
        logits = model.cls(model.bert(copies).last_hidden_state[rows, rows + 1])
        scores.append(logits.log_softmax(-1)[rows, ids[1:-1]].sum().item())
print(json.dumps([scores, time.perf_counter() - started]))
"""


def first_sentences(blimp: Path, pairs_each: int) -> list[str]:
    """Good and bad in turn."""
    paradigms = collections.defaultdict(list)
    for path in sorted(blimp.glob("*.jsonl")) if blimp.is_dir() else [blimp]:
        for pair in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            paradigms[pair["UID"]] += [pair["sentence_good"], pair["sentence_bad"]]
    return [text for texts in paradigms.values() for text in texts[: 2 * pairs_each]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("blimp", type=Path)
    parser.add_argument("--model", default="google-bert/bert-base-uncased", help="a BERT")
    parser.add_argument("--peer_python", default=sys.executable)
    parser.add_argument("--pairs", type=int, default=2, help="of each paradigm")
    arguments = parser.parse_args()
    texts = first_sentences(arguments.blimp, arguments.pairs)
    command = [arguments.peer_python, "-c", PEER, arguments.model]
    peer = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True)
    if peer.returncode:
        sys.exit(peer.stderr)
    theirs, their_seconds = json.loads(peer.stdout)
    model = albert_tpu.load_model(arguments.model)
    started = time.perf_counter()
    ours = model.score(texts)
    seconds = time.perf_counter() - started

    our_choices, their_choices = (np.sign(np.diff(scores)[::2]) for scores in (ours, theirs))
    print(f"{arguments.model} on {describe_machine()}")
    print(f"Largest difference in {len(texts)} sentences: {np.abs(ours - theirs).max():.1e} nats")
    print(f"Pairs decided alike: {(our_choices == their_choices).sum()} of {len(our_choices)}")
    ratio = their_seconds / seconds
    print(f"{seconds:.1f} s against {their_seconds:.1f} s: {ratio:.2f} times as fast")


if __name__ == "__main__":
    main()
