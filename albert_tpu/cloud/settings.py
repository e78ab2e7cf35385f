"""What a plan is made for. The recipe's and the execution's flags are training's own."""

import dataclasses

from albert_tpu.errors import Refused
from albert_tpu.options import Settings, option

# Left out of the training command that a plan prints, which gives its warm-up in steps.
ONLY_FOR_PLANNING = ("vocab_size", "price_per_hour", "compile", "json", "warmup_proportion")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlanInputs(Settings):
    albert_config_file: str | None = option(
        None, help="A JSON config, or tiny, base, large, xlarge or xxlarge."
    )
    init_checkpoint: str | None = option(
        None, help="A model to continue, whose config is used unless another is named."
    )
    input_file: str | None = option(
        None, help="The records, if they have been made. They then get training's checks."
    )
    output_dir: str | None = option(
        None, help="The run's folder, to check for room. It is not created."
    )
    vocab_size: int | None = option(
        None, at_least=1, help="The pieces that a preset will get, before there is a vocabulary."
    )
    max_seq_length: int | None = option(
        None, at_least=5, at_most=32768, help="By default the records', or else 512."
    )
    max_predictions_per_seq: int | None = option(
        None, at_least=1, at_most=32768, help="By default the records', or 15% of the length."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.albert_config_file is None and self.init_checkpoint is None:
            raise Refused(
                "Missing --albert_config_file. Name a JSON config or a preset, or a model to "
                "continue with --init_checkpoint."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class AcceleratorQuestions(Settings):
    accelerator_type: str | None = option(
        None, help="Plan for this, such as v3-32 or h100x8, and not for this machine. Adds time."
    )
    price_per_hour: float | None = option(
        None,
        at_least=0,
        at_most=1e12,
        help="For the whole of --accelerator_type, not for one chip, in any currency.",
    )
    compile: bool = option(
        False,
        help="Ask the real TPU compiler whether the step fits. It takes minutes and the `compile` "
        "extra, but no TPU and no network.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.price_per_hour is not None and self.accelerator_type is None:
            raise Refused("--price_per_hour needs --accelerator_type, such as v3-32 or h100x8.")
