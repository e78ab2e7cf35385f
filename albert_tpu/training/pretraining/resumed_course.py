"""The course of a run, given what its weights have already been through."""

import dataclasses

from albert_tpu.model.checkpoint import saved_steps
from albert_tpu.model.config import AlbertConfig
from albert_tpu.model.pretrained import open_pretrained
from albert_tpu.training.logs.run_record import earlier_recipe
from albert_tpu.training.recipes import BUDGETS
from albert_tpu.training.settings import PretrainingRun
from albert_tpu.training.stages import Course, plan_course


def course_from_here(
    run: PretrainingRun, config: AlbertConfig, num_examples: int, mean_lengths: dict[bool, float]
) -> Course:
    folder, recipe, staging = run.inputs.output_dir, run.recipe, run.staging
    if not any(saved_steps(folder)):
        if run.inputs.init_checkpoint is not None:
            recipe = dataclasses.replace(recipe, initial_weights="original")
        return plan_course(recipe, staging, config, num_examples, mean_lengths)

    # The rates go with the start that the weights really had, which no flag can change later.
    earlier = earlier_recipe(folder)
    recipe = dataclasses.replace(recipe, initial_weights=earlier.get("initial_weights", "original"))
    if earlier.get("first_layers"):
        staging = dataclasses.replace(staging, first_layers=earlier["first_layers"])
    course = plan_course(recipe, staging, config, num_examples, mean_lengths)
    planned = dataclasses.asdict(course.recipe) | dataclasses.asdict(staging)
    is_moved = any(planned[name] != earlier.get(name) for name in (*BUDGETS, "growth_share"))
    if not is_moved or course.stages[0].layers == config.num_hidden_layers:
        return course
    # Stairs that have moved must not take layers from a model that has learnt to use them.
    reached = open_pretrained(folder).weights.growing_layers or config.num_hidden_layers
    staging = dataclasses.replace(staging, first_layers=reached)
    return plan_course(recipe, staging, config, num_examples, mean_lengths)
