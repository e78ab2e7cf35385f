"""The settings of a training run. The recipe decides the result; the execution, only the speed."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from albert_tpu.optim import scaling
from albert_tpu.options import Settings, option
from albert_tpu.text.tokenizer import VocabularyChoice
from albert_tpu.training.recipe_settings import Architecture, Staging

GuardMode = Literal["on", "warn", "off"]
Precision = Literal["float32", "bfloat16", "float16"]
# Step counts are int32 on the device.
MAX_STEPS = 2**31 - 1


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingInputs(Settings):
    input_file: str = option(help="Records: comma-separated folders, files or patterns.")
    output_dir: str = option(help="The run's folder. A run found there is continued.")
    albert_config_file: str | None = option(
        None,
        help="A JSON config, or tiny, base, large, xlarge or xxlarge. It may be left out if one "
        "lies in --output_dir or beside --init_checkpoint.",
    )
    recipe: str | None = option(None, help="The named recipe that the other flags came from.")
    short_input_file: str | None = option(
        None, help="Records of shorter examples, for the first --short_share of the run."
    )
    input_weights: str | None = option(
        None, help="Mixes the entries of --input_file in these proportions of examples, as in 3,1."
    )
    eval_file: str | None = option(
        None, help="Held-out records. By default, those in the records folder."
    )
    init_checkpoint: str | None = option(
        None,
        help="The starting weights: a run folder, a checkpoint, a SavedModel, a transformers "
        "folder or a Hugging Face name.",
    )
    init_from_group0: bool = option(
        False, help="Fill each layer group that --init_checkpoint lacks with a copy of group 0."
    )
    max_seq_length: int | None = option(
        None, at_least=1, help="Taken from the records. If given, it must agree with them."
    )
    max_predictions_per_seq: int | None = option(
        None,
        at_least=0,
        help="Taken from the records, or follows --masked_lm_budget. If given, it caps masks that "
        "are drawn while reading, and must agree with stored ones.",
    )
    do_train: bool = option(True, help="Train until --num_train_steps.")
    do_eval: bool = option(False, help="Score the latest checkpoint, after any training.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    train_batch_size: int = option(
        scaling.PUBLISHED_BATCH_SIZE,
        at_least=1,
        at_most=2**20,
        help="Examples in one update, over all devices.",
    )
    optimizer: Literal["lamb", "adamw", "muon"] = option(
        "lamb", help="muon takes orthogonalised steps on the kernels, and AdamW's on the rest."
    )
    learning_rate: float | Literal["auto"] = option(
        "auto",
        at_least=0,
        help="The peak rate. auto scales LAMB's and Muon's to --train_batch_size, from the "
        "published rate or that of the local start, and suits AdamW's to the model.",
    )
    num_train_steps: int | None = option(
        None,
        at_least=1,
        at_most=MAX_STEPS,
        help="The step at which the rate reaches 0 and training ends. Raise it to extend a run. "
        "By default, that of the published 512 million examples.",
    )
    num_train_tokens: float | None = option(
        None, at_least=1, help="In place of --num_train_steps: real tokens to read, as in 3e9."
    )
    num_train_epochs: float | None = option(
        None, above=0, help="In place of --num_train_steps: passes over the records."
    )
    num_train_hours: float | None = option(
        None,
        at_least=0.0001,
        at_most=10**5,
        help="In place of --num_train_steps: time spent training, over all restarts. The rate "
        "reaches 0 at the deadline.",
    )
    repeat_budget_of: str | None = option(
        None, help="A run that had --num_train_hours: take its very steps, however long they take."
    )
    num_warmup_steps: int | None = option(
        None,
        at_least=0,
        at_most=MAX_STEPS,
        help="Steps over which the rate rises from 0. By default the published 3125, or a "
        "twentieth of a short run.",
    )
    warmup_proportion: float | None = option(
        None, at_least=0, at_most=1, help="In place of --num_warmup_steps: their share of the run."
    )
    start_warmup_step: int = option(
        0, at_least=0, at_most=MAX_STEPS, help="Where warm-up starts, in a continued run."
    )
    poly_power: float = option(1.0, at_least=0, help="The exponent of the rate's decay.")
    schedule: Literal["polynomial", "trapezoid", "triangle"] = option(
        "polynomial",
        help="trapezoid holds the peak rate for half the run, and then decays. triangle rises from "
        "a quarter of the peak to all of it at 75% of the run.",
    )
    adam_beta2: float = option(
        scaling.BETA_2, at_least=0, at_most=0.999999, help="The decay of the second moment."
    )
    clip_norm: float = option(1.0, above=0, help="Longer gradients are scaled to this length.")
    initializer_range: float | Literal["auto"] | None = option(
        None,
        above=0,
        help="The deviation of the original's starting weights; by default the config's. auto "
        "suits it to the model's width and depth.",
    )
    initial_weights: Literal["original", "local"] = option(
        "original",
        help="original is plain noise. local starts attention on neighbouring tokens and the "
        "output at the token frequencies, so a short run uses context much sooner. It suits each "
        "weight's size and share of the rate to the model's width and depth.",
    )
    masked_lm_budget: float = option(
        0.0,
        at_least=0,
        help="Above 0, masks are drawn while reading, at this ratio of masked to unmasked text.",
    )
    train_masked_lm_prob: float | None = option(
        None,
        above=0,
        at_most=0.8,
        help="The share of tokens that training hides in dynamic records. Evaluation keeps the "
        "records' own.",
    )
    random_seed: int = option(
        12345,
        at_least=0,
        at_most=2**63 - 1,
        help="Fixes the starting weights, the order of examples, the masks and dropout.",
    )

    @property
    def goes_by_time(self) -> bool:
        return bool(self.num_train_hours) or self.repeat_budget_of is not None

    @property
    def shares_out_rate(self) -> bool:
        """Muon's steps take no notice of the start, so a deep stack always needs smaller ones."""
        return self.initial_weights == "local" or self.optimizer == "muon"

    @property
    def train_steps(self) -> int:
        return self.num_train_steps or scaling.train_steps_for(self.train_batch_size)

    @property
    def warmup_steps(self) -> int:
        if self.num_warmup_steps is not None:
            return self.num_warmup_steps
        steps_left = max(0, self.train_steps - self.start_warmup_step)
        return scaling.warmup_steps_for(self.train_batch_size, steps_left)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution(Settings):
    engine: Literal["auto", "estimator", "distribute"] = option(
        "auto",
        help="estimator is TPUEstimator, which needs TensorFlow 2.15. auto takes it where it is "
        "installed and can drive the devices.",
    )
    precision: Literal["auto"] | Precision = option(
        "auto",
        help="The type of the matrix products. auto is bfloat16 where the hardware has it. "
        "Weights, sums and softmax are always float32.",
    )
    micro_batch_size: int | None = option(
        None,
        at_least=1,
        help="Examples that one replica takes at once. By default, the most that fit in memory.",
    )
    recompute: bool = option(
        False, help="Compute each block again in the backward pass: less memory, a third more time."
    )
    pack: bool = option(
        False,
        help="Put several examples in one row, and skip the rows that this leaves empty. The "
        "result is the same.",
    )
    xla: bool | None = option(
        None,
        help="Compile the whole model with XLA, as a TPU always does and pretraining on a GPU does "
        "by default. Asked for, it runs --check_numerics first. --noxla also turns off a CPU's "
        "fused kernels.",
    )
    check_numerics: bool = option(
        False,
        help="First take a few steps with and without XLA and reduced precision, and stop if "
        "those in use disagree with plain float32.",
    )
    accelerator_type: str | None = option(
        None,
        help="Such as v3-32 or h100x8: gives the devices' memory, and their peak speed for the "
        "FLOPs utilisation. Common GPUs are recognised without it.",
    )
    num_cpu_devices: int = option(
        1, at_least=1, at_most=64, help="Splits the CPU into this many replicas, to try a layout."
    )
    use_tpu: bool = option(False, help="Train on a Cloud TPU.")
    tpu_name: str | None = option(None, help="The TPU's name, a grpc:// address, or local.")
    tpu_zone: str | None = option(None, help="The TPU's zone, if not this machine's.")
    gcp_project: str | None = option(None, help="The TPU's project, if not this machine's.")
    master: str | None = option(None, help="The TensorFlow master, in place of --tpu_name.")
    num_tpu_cores: int = option(
        8, at_least=1, help="The number of TPU replicas, unless --accelerator_type gives it."
    )
    shared_mounts: str = option(
        "", help="Comma-separated folders that every host of a pod has mounted at the same path."
    )
    iterations_per_loop: int = option(
        1000, at_least=1, help="Steps that a TPU takes between visits by the host; 1000 at most."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Saving(Settings):
    save_checkpoints_secs: float = option(
        1800.0, at_least=0, help="Save when this long has passed since the last save; 0 for never."
    )
    keep_checkpoint_max: int = option(
        5,
        at_least=0,
        help="Recent checkpoints to keep, besides the best and the last healthy one; 0 for all.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Monitoring(Saving):
    save_checkpoints_steps: int = option(
        5000, at_least=0, help="Save at multiples of this step; 0 for never."
    )
    log_every_steps: int = option(
        100, at_least=1, help="Steps averaged in one line of metrics.jsonl."
    )
    eval_every_steps: int | None = option(
        None,
        at_least=0,
        help="Evaluate at multiples of this step and at the end; 0 for never. By default 5000, "
        "if there are held-out records.",
    )
    eval_batch_size: int = option(
        64, at_least=1, at_most=2**20, help="Examples scored at once, over all devices."
    )
    max_eval_steps: int = option(100, at_least=1, help="The most batches in one evaluation.")
    eval_wait_secs: float = option(
        0.0,
        at_least=0,
        help="With --nodo_train: go on scoring new checkpoints until none has come for this long.",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuardSettings(Settings):
    guards: GuardMode = option("on", help="Whether the guards act, only warn, or do nothing.")
    guard_nonfinite: GuardMode | None = option(
        None, help="Overrides --guards for NaN gradients and batches without targets."
    )
    guard_spike: GuardMode | None = option(None, help="Overrides --guards for lone spikes.")
    guard_rise: GuardMode | None = option(None, help="Overrides --guards for a lasting rise.")
    guard_stall: GuardMode | None = option(None, help="Overrides --guards for a stall.")
    guard_hang: GuardMode | None = option(None, help="Overrides --guards for a step that hangs.")
    max_rollbacks: int = option(
        5, at_least=0, help="How often a run may go back to a healthy checkpoint before it stops."
    )
    stall_patience_steps: int = option(
        10_000, at_least=1, help="Steps after warm-up that a model gets to start using context."
    )
    step_timeout_secs: float | None = option(
        None,
        above=0,
        help="A step that takes longer has hung. By default 20 times the slowest so far, at least "
        "10 minutes. A first step, which also compiles, gets at least 2 hours.",
    )

    def mode(self, guard: Literal["nonfinite", "spike", "rise", "stall", "hang"]) -> GuardMode:
        return getattr(self, f"guard_{guard}") or self.guards


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainingRun:
    """All the flags of `run_pretraining`."""

    inputs: PretrainingInputs
    vocabulary: VocabularyChoice = dataclasses.field(default_factory=VocabularyChoice)
    recipe: Recipe = dataclasses.field(default_factory=Recipe)
    architecture: Architecture = dataclasses.field(default_factory=Architecture)
    staging: Staging = dataclasses.field(default_factory=Staging)
    execution: Execution = dataclasses.field(default_factory=Execution)
    monitoring: Monitoring = dataclasses.field(default_factory=Monitoring)
    guards: GuardSettings = dataclasses.field(default_factory=GuardSettings)

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> "PretrainingRun":
        return cls(
            inputs=PretrainingInputs.pick(values),
            vocabulary=VocabularyChoice.pick(values),
            recipe=Recipe.pick(values),
            architecture=Architecture.pick(values),
            staging=Staging.pick(values),
            execution=Execution.pick(values),
            monitoring=Monitoring.pick(values),
            guards=GuardSettings.pick(values),
        )
