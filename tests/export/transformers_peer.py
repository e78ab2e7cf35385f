"""Runs beside transformers, without our package. Takes a folder that holds jobs.json."""

import contextlib
import gc
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

# Walking the objects that transformers' imports make would slow every collection.
gc.freeze()
work = Path(sys.argv[1])
jobs = json.loads((work / "jobs.json").read_text())
torch.set_grad_enabled(False)
torch.manual_seed(0)


def pseudo_log_likelihood(model, tokenizer, text):
    ids = tokenizer(text, return_tensors="pt")["input_ids"][0]
    is_hidden = torch.eye(len(ids), dtype=torch.bool)[1:-1]
    logits = model(torch.where(is_hidden, tokenizer.mask_token_id, ids))[0][is_hidden]
    return -torch.nn.functional.cross_entropy(logits, ids[1:-1], reduction="sum").item()


def record(name, model, tokenizer, job, **facts):
    inputs = job.get("inputs") or tokenizer(*jobs["texts"], padding=True, **job.get("options", {}))
    inputs = {key: torch.tensor(ids) for key, ids in inputs.items()}
    # Each row is one option of a single question.
    is_choice = "MultipleChoice" in type(model).__name__
    # In float32 its own rounding, which differs from one CPU to another, is near the tolerance.
    model = model.double().eval()
    outputs = model(**{key: ids[None] if is_choice else ids for key, ids in inputs.items()})
    arrays = {**inputs, **outputs, **model.base_model(**inputs)}
    np.savez(work / f"{name}.npz", **{key: value.numpy() for key, value in arrays.items()})
    facts["ids"] = tokenizer(job.get("lines", jobs["lines"]), add_special_tokens=False)["input_ids"]
    facts["labels"] = list(model.config.id2label.values())
    (work / f"{name}.json").write_text(json.dumps(facts, default=sorted))


for name, job in jobs["load"].items():
    source = job["source"]
    config = transformers.AutoConfig.from_pretrained(source, **job.get("changes", {}))
    model_class = getattr(transformers, job.get("class") or config.architectures[0])
    model, loading = model_class.from_pretrained(source, config=config, output_loading_info=True)
    printed = io.StringIO()
    if "example" in job:
        os.chdir(source)
        with contextlib.redirect_stdout(printed):
            exec(job["example"], {})
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    facts = {"loading": loading, "printed": printed.getvalue()}
    facts["scores"] = [pseudo_log_likelihood(model, tokenizer, s) for s in job.get("to_score", ())]
    record(name, model, tokenizer, job, **facts)

for name, job in jobs["make"].items():
    model_class = getattr(transformers, job["class"])
    model = model_class(model_class.config_class(**job["config"]))
    for key, parameter in model.named_parameters():
        parameter.normal_(key.lower().endswith("norm.weight"), 0.3)
    model.to(getattr(torch, job["dtype"])).save_pretrained(work / name, max_shard_size=job["shard"])
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["tokenizer"])
    tokenizer.save_pretrained(work / name)
    record(name, model, tokenizer, job)
