"""The settings that the named recipes are made of, beyond the original's."""

import dataclasses
import math
from typing import Literal

from albert_tpu.model.config import DEPARTURES, AlbertConfig
from albert_tpu.options import Settings, option

_RAMP_STAIRS = 4
_FIRST_LAYERS = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Architecture(Settings):
    """None leaves a choice to the config."""

    norm_first: bool | None = option(
        None, help="Normalise before each sub-layer and after the last block (pre-LN)."
    )
    gated_feed_forward: bool | None = option(
        None, help="Let half of the feed-forward layer's width gate the other half."
    )
    block_biases: bool | None = option(None, help="Give the blocks' matrices biases.")
    sinusoidal_positions: bool | None = option(
        None, help="Use scaled sinusoids in place of a learned table of positions."
    )
    share_layers: bool | None = option(
        None, help="All layers share one set of weights. Turned off, each has its own."
    )

    def applied_to(self, config: AlbertConfig) -> AlbertConfig:
        changes = {key: value for key in DEPARTURES if (value := getattr(self, key)) is not None}
        if self.share_layers is not None:
            changes["num_hidden_groups"] = 1 if self.share_layers else config.num_hidden_layers
        return dataclasses.replace(config, **changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Staging(Settings):
    """Each is a share of the budget, so it fits a run of any length."""

    batch_ramp_share: float = option(
        0.0,
        at_least=0,
        at_most=0.99,
        help="Over this share of the run, the batch is 1/4, 2/4 and 3/4 of --train_batch_size.",
    )
    growth_share: float | Literal["auto"] = option(
        0.0,
        at_least=0,
        at_most=0.99,
        help="Over this share of the run, the layers grow from --first_layers to all. auto is "
        "0.75 for shared layers from the local start, in a run of 1000 steps or more, and else 0.",
    )
    first_layers: int | None = option(
        None, at_least=1, help="The layers that growth starts with; by default 2, or 1 of 2."
    )
    short_share: float | Literal["auto"] = option(
        0.0,
        at_least=0,
        at_most=0.99,
        help="This share of the run reads short examples. The rest has a second warm-up. auto is "
        "0.9, or less if the long ones would get under 1000 steps or 10 minutes.",
    )
    layer_drop_theta: float = option(
        1.0,
        above=0,
        at_most=1,
        help="Below 1, layer i of L comes to be kept with the chance 1 - (1 - theta) i / L.",
    )
    layer_drop_decay: float = option(
        0.01,
        at_least=0,
        at_most=1,
        help="The share of the run in which theta falls 63% of its way from 1; 0 holds it.",
    )

    def batch_sizes(self, batch_size: int) -> list[int]:
        stairs = range(1, _RAMP_STAIRS + 1) if self.batch_ramp_share else [_RAMP_STAIRS]
        return [max(1, batch_size * stair // _RAMP_STAIRS) for stair in stairs]

    def layer_counts(self, layers: int) -> list[int]:
        """Two stairs to a doubling. One large jump would set the model back for a while."""
        is_asked = self.growth_share != "auto"
        usual = 1 if is_asked and layers == _FIRST_LAYERS else _FIRST_LAYERS
        first = min(layers, self.first_layers or usual)
        stairs = max(1, round(2 * math.log2(layers / first)))
        counts = (round(first * (layers / first) ** (n / stairs)) for n in range(stairs + 1))
        return list(dict.fromkeys(counts))
