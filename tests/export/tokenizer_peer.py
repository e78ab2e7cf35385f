"""Runs beside transformers, without our package. Takes a folder of exports and their texts."""

import gc
import json
import sys
from pathlib import Path

import transformers

gc.freeze()
work = Path(sys.argv[1])
jobs, answers = json.loads((work / "jobs.json").read_text()), {}

for name, texts in jobs["texts"].items():
    tokenizer = transformers.AutoTokenizer.from_pretrained(work / name)
    answers[name] = tokenizer(texts, add_special_tokens=False)["input_ids"]

pair = jobs["pair"]
tokenizer = transformers.AutoTokenizer.from_pretrained(work / "model")
model = transformers.AutoModel.from_pretrained(work / "model").double()
inputs = tokenizer(*pair).convert_to_tensors("pt", prepend_batch_axis=True)
outputs = model(**inputs)
answers["pair"] = {key: values.tolist() for key, values in {**inputs, **outputs}.items()}
answers["decoded"] = tokenizer.decode(inputs["input_ids"][0], skip_special_tokens=True)
answers["cut"] = tokenizer(" ".join(pair * 99), truncation=True)["input_ids"]
answers["unsplit"] = tokenizer("[SEP]<unk>", split_special_tokens=False)["input_ids"]

model = transformers.AutoModelForMaskedLM.from_pretrained(work / "model")
model.save_pretrained(work / "saved_again")
tokenizer.save_pretrained(work / "saved_again")
for name in ("model", "saved_again"):
    fill = transformers.pipeline("fill-mask", str(work / name))
    guesses = [[guess["token"], guess["score"]] for guess in fill(jobs["masked"])]
    ids = fill.tokenizer(jobs["typed"], add_special_tokens=False)["input_ids"]
    answers[f"{name}_pipeline"] = {"guesses": guesses, "ids": ids}

(work / "answers.json").write_text(json.dumps(answers))
