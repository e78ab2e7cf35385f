"""Weights under our names, from a checkpoint, a SavedModel or a transformers folder."""

import dataclasses
import re
from collections.abc import Collection, Iterable

import numpy as np

from albert_tpu.errors import Refused
from albert_tpu.model import weights as names
from albert_tpu.model.checkpoint import Checkpoint
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.depth_growth import GROWING_LAYERS
from albert_tpu.model.formats import transformers_names as theirs
from albert_tpu.model.formats.safetensors_files import Safetensors
from albert_tpu.model.weights import Arrays, Shapes

_BERT_BLOCK = re.compile(r"bert/encoder/layer_(\d+)/(.+)/(\w+)")
_BERT_PARTS = {part.replace(".", "/"): ours for ours, part in theirs.BLOCK_PARTS["bert"].items()}
_NOT_WEIGHTS = re.compile(
    r"(/adam_[mv]|global_step|save_counter|do_lower_case|position_ids)$|^albert_tpu/"
)
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_TASK_HEADS = (names.CLASSIFIER_WEIGHTS, names.CLASSIFIER_BIAS, names.SPAN_WEIGHTS, names.SPAN_BIAS)


@dataclasses.dataclass(frozen=True)
class StoredWeights:
    # For messages.
    name: str
    reader: Checkpoint | Safetensors
    # The reader's key for each weight. One that our model lacks goes by its own name.
    keys: dict[str, str]

    @property
    def shapes(self) -> Shapes:
        stored = self.reader.shapes
        return {n: stored[key][:: -1 if self._is_turned(n) else 1] for n, key in self.keys.items()}

    @property
    def growing_layers(self) -> int:
        """Above 0 only in a checkpoint from before growth has ended."""
        is_stored = GROWING_LAYERS in self.reader.shapes
        return int(self.reader.read([GROWING_LAYERS])[GROWING_LAYERS]) if is_stored else 0

    def read(self, wanted: Iterable[str]) -> Arrays:
        wanted = list(wanted)
        if missing := set(wanted) - self.keys.keys():
            raise Refused(f"{self.name} lacks {some_of(missing)}. Name a model that has them.")
        stored = self.reader.read({self.keys[name] for name in wanted})
        arrays = {name: stored[self.keys[name]] for name in wanted}
        if broken := [name for name, array in arrays.items() if not np.isfinite(array).all()]:
            raise Refused(
                f"{self.name} has NaN or infinite values in {some_of(broken)}. "
                "Name a checkpoint from before that run diverged."
            )
        return {
            name: np.asarray(array.T if self._is_turned(name) else array, np.float32, order="C")
            for name, array in arrays.items()
        }

    def _is_turned(self, name: str) -> bool:
        return isinstance(self.reader, Safetensors) and theirs.is_transposed(name)


def some_of(listed: Collection[str]) -> str:
    shown = sorted(listed)[:4]
    more = f" and {len(listed) - len(shown)} more" if len(listed) > len(shown) else ""
    return ", ".join(shown) + more


def checkpoint_weights(prefix: str) -> StoredWeights:
    checkpoint = Checkpoint(prefix)
    keys = _variable_names(checkpoint).items()
    weights = {_our_name(name): key for name, key in keys if not _NOT_WEIGHTS.search(name)}
    return StoredWeights(prefix, checkpoint, weights)


def _variable_names(checkpoint: Checkpoint) -> dict[str, str]:
    """A TF2 SavedModel keys its variables by their place among objects, and notes their names."""
    if _OBJECT_GRAPH not in checkpoint.shapes:
        return {name: name for name in checkpoint.shapes}
    # Imported late, since only runtime may start TensorFlow.
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    graph = TrackableObjectGraph.FromString(checkpoint.read([_OBJECT_GRAPH])[_OBJECT_GRAPH])
    return {
        attribute.full_name: attribute.checkpoint_key
        for node in graph.nodes
        for attribute in node.attributes
        if attribute.checkpoint_key in checkpoint.shapes
    }


def _our_name(stored: str) -> str:
    """Translates the names of a TF1 Hub module and of BERT."""
    name = stored.removeprefix("module/")
    if (match := _BERT_BLOCK.fullmatch(name)) and match[2] in _BERT_PARTS:
        return f"{names.block_scope(int(match[1]), 0)}/{_BERT_PARTS[match[2]]}/{match[3]}"
    return name


def transformers_weights(
    name: str, folder: str, config: AlbertConfig, family: str
) -> StoredWeights:
    reader = Safetensors(folder)
    unclaimed = {_plain(key, family): key for key in reader.shapes if not _NOT_WEIGHTS.search(key)}
    projection = names.dense_shapes(names.EMBEDDING_PROJECTION, 0, 0) if family == "albert" else {}
    keys = {}
    for ours in dict.fromkeys([*names.pretraining_shapes(config), *projection, *_TASK_HEADS]):
        choices = (theirs.transformers_name(ours, family), theirs.tied_name(ours, family))
        found = [unclaimed.pop(_plain(choice, family), None) for choice in choices if choice]
        if present := list(filter(None, found)):
            keys[ours] = present[0]
        # transformers reads the second of the bias's names. The published ALBERT files have zeros
        # there, and the trained values under the first.
        if ours == names.MASKED_LM_BIAS and present[1:] and reader.read(present)[present[1]].any():
            keys[ours] = present[1]
    weights = StoredWeights(name, reader, keys | {key: key for key in unclaimed.values()})
    if projection and config.embedding_size == config.hidden_size:
        return _without_identity(weights, list(projection))
    return weights


def _plain(key: str, family: str) -> str:
    """A bare encoder's names have no prefix, and older files say gamma and beta."""
    key = key.removeprefix(f"{family}.")
    return key.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _without_identity(weights: StoredWeights, projection: list[str]) -> StoredWeights:
    kernel, bias = weights.read(projection).values()
    if bias.any() or not np.array_equal(kernel, np.eye(bias.size)):
        raise Refused(
            f"{weights.name} has a trained layer between embeddings and hidden vectors of the same "
            "width. As in the original, our model has none there. Use another model."
        )
    keys = {name: key for name, key in weights.keys.items() if name not in projection}
    return dataclasses.replace(weights, keys=keys)
