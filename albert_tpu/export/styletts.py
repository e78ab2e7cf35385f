"""A phoneme encoder as the folder that StyleTTS 2's `load_plbert` reads."""

import math
import os
import pickle
import struct
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from albert_tpu.errors import Refused
from albert_tpu.export.card import Contents
from albert_tpu.export.source import Source
from albert_tpu.export.transformers_folder import regrouped
from albert_tpu.model import weights as names
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.formats.transformers_config import in_their_terms
from albert_tpu.model.formats.transformers_names import as_transformers_tensors
from albert_tpu.model.weights import Arrays
from albert_tpu.progress import log
from albert_tpu.text.phonemes.inventory import PhonemeTokenizer

# The loader cuts 7 characters from every name, and then keeps those under `encoder.`.
_PREFIX = "module.encoder."
_STORAGES = {"float32": "FloatStorage", "int64": "LongStorage"}

_EXAMPLE = """
import torch
import yaml
from transformers import AlbertConfig, AlbertModel

with open("config.yml", encoding="utf-8") as file:
    config = yaml.safe_load(file)
model = AlbertModel(AlbertConfig(**config["model_params"])).eval()
net = torch.load("{file}", weights_only=True)["net"]
del net["module.encoder.embeddings.position_ids"]
model.load_state_dict({{name.removeprefix("module.encoder."): v for name, v in net.items()}})

ids = {{symbol: index for index, symbol in enumerate(config["symbols"])}}
inputs = torch.tensor([[ids[symbol] for symbol in "ðə kˈæt" if symbol in ids]])
print(model(inputs).last_hidden_state.shape)
"""
_OTHER_SYMBOLS = (
    "This model's symbols are not the 178 of StyleTTS 2, and its ids mean others. There, replace "
    "the list `symbols` in meldataset.py and in text_utils.py with the one in config.yml, set "
    "n_token to {size}, and train its text encoder and aligner on those ids. Or pretrain with "
    "--phoneme_inventory=published."
)


def write_styletts2(source: Source, folder: str) -> Contents:
    inventory = source.tokenizer
    if not isinstance(inventory, PhonemeTokenizer):
        raise Refused(
            f"StyleTTS 2 gives its encoder phonemes, and {source.pretrained.name} reads text. "
            "Export a model from `pretrain --recipe=plbert`, or choose another --format."
        )
    if departures := source.config.departures:
        raise Refused(
            f"StyleTTS 2 builds transformers' ALBERT, which has no setting for "
            f"{', '.join(departures)}. Use --format=savedmodel."
        )
    encoder = {name: source.weights[name] for name in names.encoder_shapes(source.config)}
    config, weights = regrouped(source.config, encoder)
    net, step = _state_dict(config, weights), source.history.step or 0
    path = os.path.join(folder, f"step_{step}.t7")
    _write_torch_file(path, {"net": net, "step": step})
    with zipfile.ZipFile(path) as archive:
        for number, (name, array) in enumerate(net.items()):
            if archive.read(f"archive/data/{number}") != array.tobytes():
                raise Refused(f"{name} was not stored whole, so nothing was published. Try again.")

    parameters = in_their_terms(config.as_json())
    # In ASCII, as the loader opens the file in the system's encoding.
    text = yaml.safe_dump({"model_params": parameters, "symbols": inventory.pieces})
    Path(folder, "config.yml").write_text(text, "ascii")

    notes = ["Name this folder as PLBERT_dir. The pooler, which StyleTTS 2 never reads, is zeros."]
    if not inventory.is_published:
        notes.append(_OTHER_SYMBOLS.format(size=inventory.vocab_size))
        log.warning("%s", notes[-1])
    checks = [f"All {len(net)} tensors were read back from the archive, and were unchanged."]
    example = {"Use it": _EXAMPLE.format(file=os.path.basename(path))}
    return Contents("a PL-BERT folder for StyleTTS 2", checks, example, notes)


def _state_dict(config: AlbertConfig, weights: Arrays) -> Arrays:
    """The loader builds a pooler, and wants its weights."""
    pooler = {name: np.zeros(shape) for name, shape in names.pooler_shapes(config).items()}
    tensors = as_transformers_tensors(pooler | weights, "albert")
    # The loader deletes this, and fails if it is missing.
    positions = np.arange(config.max_position_embeddings, dtype=np.int64)[None]
    tensors["embeddings.position_ids"] = positions
    return {_PREFIX + name.removeprefix("albert."): array for name, array in tensors.items()}


def _write_torch_file(path: str, content: dict[str, Any]) -> None:
    """What `torch.save` would write, without PyTorch: a zip of one pickle and raw tensors.

    `content` may hold dictionaries, strings, whole numbers and arrays. The pickle is put together
    from opcodes, and names only what `weights_only=True` allows.
    """
    arrays: list[np.ndarray] = []
    program = pickle.PROTO + b"\x02" + _opcodes(content, arrays) + pickle.STOP
    entries = {"data.pkl": program, "byteorder": b"little", "version": b"3\n"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in entries.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
        for number, array in enumerate(arrays):
            data = array.astype(array.dtype.newbyteorder("<")).tobytes()
            archive.writestr(zipfile.ZipInfo(f"archive/data/{number}"), data)


def _opcodes(value: Any, arrays: list[np.ndarray]) -> bytes:
    """Bytes are opcodes already."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return pickle.BINUNICODE + struct.pack("<I", len(value.encode())) + value.encode()
    if isinstance(value, int):
        return pickle.LONG1 + struct.pack("<Bq", 8, value)
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(_opcodes(each, arrays) for each in value) + pickle.TUPLE
    if isinstance(value, dict):
        items = b"".join(_opcodes(each, arrays) for item in value.items() for each in item)
        return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS
    kind = _named("torch", _STORAGES[value.dtype.name])
    storage = _opcodes(("storage", kind, str(len(arrays)), "cpu", value.size), arrays)
    arrays.append(value)
    strides = tuple(math.prod(value.shape[axis + 1 :]) for axis in range(value.ndim))
    no_hooks = _named("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = (storage + pickle.BINPERSID, 0, value.shape, strides, pickle.NEWFALSE, no_hooks)
    return _named("torch._utils", "_rebuild_tensor_v2") + _opcodes(arguments, []) + pickle.REDUCE


def _named(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()
