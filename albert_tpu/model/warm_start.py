"""Takes starting weights from another model, and tells of the tensors that are new or left over."""

import re
from collections.abc import Collection

from albert_tpu.errors import Refused
from albert_tpu.model.formats.stored_weights import StoredWeights, some_of
from albert_tpu.model.weights import Arrays, Shapes, count_parameters
from albert_tpu.progress import log

# Fine-tuning always leaves these behind.
_PRETRAINING_HEAD = re.compile(r"cls/(predictions|seq_relationship|mask_predictor|word_predictor)/")
_GROUP = re.compile(r"/group_\d+/")


def refuse_other_shapes(prefix: str, stored: Shapes, wanted: Shapes) -> None:
    clashes = [name for name in wanted if name in stored and stored[name] != wanted[name]]
    if clashes:
        name = clashes[0]
        raise Refused(
            f"{name} has shape {list(stored[name])} in {prefix}, but {list(wanted[name])} under "
            f"this config ({len(clashes)} tensors differ). Use the config that came with the "
            "checkpoint."
        )


def load_weights(
    stored: StoredWeights, wanted: Shapes, required: Collection[str], *, from_group0: bool = False
) -> Arrays:
    """The wanted weights that are stored, which must include all the required ones."""
    available = stored.shapes
    sources = {name: name for name in wanted if name in available}
    copies = {
        name: first
        for name in wanted.keys() - sources.keys()
        if (first := _GROUP.sub("/group_0/", name)) in available
    }
    if from_group0:
        sources |= copies
    shapes = {name: available[source] for name, source in sources.items()}
    refuse_other_shapes(stored.name, shapes, wanted)
    if missing := set(required) - sources.keys():
        remedy = (
            "Pass --init_from_group0 to fill the other groups from group 0."
            if missing <= copies.keys()
            else "Name an ALBERT or BERT checkpoint, with the config that came with it."
        )
        raise Refused(
            f"{stored.name} lacks {len(missing)} of the encoder's {len(required)} tensors "
            f"({some_of(missing)}). {remedy}"
        )

    arrays = stored.read(set(sources.values()))
    log.info(
        "Loaded %d of %d tensors (%s parameters) from %s.",
        *(len(sources), len(wanted), f"{count_parameters(shapes):,}", stored.name),
    )
    if new := wanted.keys() - sources.keys():
        log.warning("Not in the checkpoint, so starting untrained: %s.", some_of(new))
    unused = available.keys() - sources.values()
    if unused := {name for name in unused if not _PRETRAINING_HEAD.match(name)}:
        log.warning("In the checkpoint, but not used by this model: %s.", some_of(unused))
    return {name: arrays[source] for name, source in sources.items()}
