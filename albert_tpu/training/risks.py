"""What may waste a run though it is allowed. Each warning gives the value to use."""

from albert_tpu import files
from albert_tpu.data.record_set import RecordSet
from albert_tpu.model.config import AlbertConfig
from albert_tpu.optim import local_rates, scaling
from albert_tpu.progress import format_bytes
from albert_tpu.training.settings import Recipe

# ALBERT-large starts at 0.995 and learns; the known stalls all lie above this.
COLLAPSED_COSINE = 0.999
# Short sequences favour short words as targets, which is worth up to about 0.12 without context.
CLEAR_CONTEXT_GAIN = 0.15
_RATE_TOLERANCE = 1.5
_MANY_EPOCHS = 100
# Fixed in the TensorFlow of a pod's hosts, which fetches up to 512 MiB for a read that misses.
_POD_CACHE_BYTES = 160 * 2**30


def safer_initializer_range(config: AlbertConfig) -> float | None:
    """The range to advise, if the config's is clearly above it."""
    advised = scaling.initializer_range_for(config.hidden_size, config.depth)
    return advised if config.initializer_range > 1.1 * advised else None


def collapse_warning(config: AlbertConfig, cosine: float) -> str | None:
    if cosine <= COLLAPSED_COSINE:
        return None
    advised = safer_initializer_range(config) or config.initializer_range / 2
    return (
        f"Risk of collapse: at initializer range {config.initializer_range:g} this model starts "
        f"with all tokens alike (token cosine {cosine:.4f}), and such runs can stay at a flat "
        f"loss for ever. Use --initializer_range={advised:.2g}."
    )


def recipe_warnings(recipe: Recipe, start_step: int = 0) -> list[str]:
    warnings = [_rate_warning(recipe)]
    steps, warmup = recipe.train_steps, recipe.warmup_steps
    if recipe.goes_by_time:
        warmup = 0
    if warmup and start_step < recipe.start_warmup_step:
        warnings.append(
            f"The run starts at step {start_step:,}, before --start_warmup_step="
            f"{recipe.start_warmup_step}, so the rate is 0 and nothing is learned until then. "
            f"Use --start_warmup_step={start_step}."
        )
    elif warmup and recipe.start_warmup_step + warmup > steps:
        warnings.append(
            f"The run ends at step {steps:,}, before its warm-up of {warmup:,} steps does, so it "
            f"never reaches the peak rate. Use --num_warmup_steps={(steps - start_step) // 10}."
        )
    if not recipe.learning_rate:
        warnings.append("--learning_rate is 0, so nothing is learned.")
    return [warning for warning in warnings if warning]


def _rate_warning(recipe: Recipe) -> str | None:
    batch, rate = recipe.train_batch_size, recipe.learning_rate
    if rate == "auto":
        return None
    advised = scaling.learning_rate_for(batch)
    is_published = rate == scaling.PUBLISHED_LEARNING_RATE and recipe.initial_weights == "original"
    if recipe.optimizer == "adamw":
        return (
            f"--learning_rate={rate:g} is the published rate for LAMB. For AdamW, use 0.0001."
            if is_published
            else None
        )
    is_long = recipe.train_steps >= scaling.LONG_RUN_STEPS and not recipe.goes_by_time
    is_bound = is_published or is_long
    if recipe.optimizer == "muon":
        is_bound, advised = is_long, local_rates.muon_rate(batch, recipe.train_steps)
    if not is_bound or rate <= _RATE_TOLERANCE * advised:
        return None
    if recipe.optimizer == "muon":
        return (
            f"--learning_rate={rate:g} suits a short run, and can make one this long diverge late. "
            f"Use --learning_rate={advised:.3g}."
        )
    suited = round(scaling.PUBLISHED_BATCH_SIZE * (rate / scaling.PUBLISHED_LEARNING_RATE) ** 2)
    return (
        f"--learning_rate={rate:g} suits a batch of {suited}, not {batch}, and can make a long run "
        f"diverge late. The published recipe at this batch is --learning_rate={advised:.3g} "
        f"--num_train_steps={scaling.train_steps_for(batch)} "
        f"--num_warmup_steps={scaling.warmup_steps_for(batch)}."
    )


def pod_cache_warning(records: RecordSet, tpu_hosts: int) -> str | None:
    size = sum(file.size for file in records.files if files.is_url(file.path))
    if tpu_hosts <= 1 or size <= _POD_CACHE_BYTES:
        return None
    return (
        f"The records take {format_bytes(size)} in a bucket, and a pod's host keeps only "
        f"{format_bytes(_POD_CACHE_BYTES)}, so it will download them over and over and the chips "
        "will wait. Make them with --masking=dynamic, or put them under --shared_mounts."
    )


def epochs_warning(recipe: Recipe, num_records: int, masks_are_fixed: bool) -> str | None:
    epochs = recipe.train_steps * recipe.train_batch_size / num_records
    if epochs < _MANY_EPOCHS:
        return None
    remedy = "use --masking=dynamic, add text" if masks_are_fixed else "add text"
    return (
        f"The run reads its {num_records:,} records {epochs:,.0f} times, and may learn them by "
        f"heart. Watch the held-out loss; {remedy} or take fewer steps."
    )
