import subprocess
import sys

import pytest

from albert_tpu.commands import COMMANDS, flags
from albert_tpu.commands.run_pretraining import GROUPS
from albert_tpu.model.config import load_config
from albert_tpu.training.recipe_settings import Staging
from albert_tpu.training.settings import PretrainingRun, Recipe
from albert_tpu.training.stages import plan_course
from tests.support import ROOT, run

# Every flag of the original's run_pretraining.py that has a default, with that default.
ORIGINAL_DEFAULTS = {
    "init_from_group0": False,
    "do_train": True,
    "do_eval": False,
    "train_batch_size": 4096,
    "eval_batch_size": 64,
    "optimizer": "lamb",
    "poly_power": 1.0,
    "start_warmup_step": 0,
    "save_checkpoints_steps": 5000,
    "keep_checkpoint_max": 5,
    "iterations_per_loop": 1000,
    "max_eval_steps": 100,
    "masked_lm_budget": 0,
    "use_tpu": False,
    "num_tpu_cores": 8,
}
REQUIRED = ["--input_file=a", "--output_dir=b"]


def parsed(*arguments):
    given = flags.parse(["run_pretraining", *REQUIRED, *arguments], "", GROUPS).given
    groups = vars(PretrainingRun.pick(given)).values()
    return {name: value for group in groups for name, value in vars(group).items()}


def test_the_originals_flags_have_its_defaults():
    assert parsed().items() >= ORIGINAL_DEFAULTS.items()
    recipe = plan_course(Recipe(), Staging(), load_config("base"), 1, {}).recipe
    settled = (recipe.learning_rate, recipe.num_train_steps, recipe.num_warmup_steps)
    assert settled == (0.00176, 125000, 3125)
    assert parsed().keys() >= {
        *("albert_config_file", "init_checkpoint", "max_seq_length", "max_predictions_per_seq"),
        *("tpu_name", "tpu_zone", "gcp_project", "master"),
    }


def test_flags_are_spelt_as_absl_allows(monkeypatch):
    monkeypatch.setenv("HOME", "/home/user")
    values = parsed(
        *("--nodo_train", "--do_eval", "--use_tpu=True", "--learning_rate", ".5"),
        *("--alsologtostderr", "--eval_file=~/a,~/b~/c", "--initializer_range=auto"),
    )
    assert (values["do_train"], values["do_eval"], values["use_tpu"]) == (False, True, True)
    assert (values["learning_rate"], values["initializer_range"]) == (0.5, "auto")
    assert values["eval_file"] == "/home/user/a,/home/user/b~/c"


@pytest.mark.parametrize(
    ("argument", "mention"),
    [
        ("--learning_rat=1", "learning_rate"),
        ("--learning_rate=fast", "a number or auto"),
        ("--learning_rate=nan", "a finite number"),
        ("--train_batch_size=0", "at least 1"),
        ("--train_batch_size=1.5", "a whole number"),
        ("--optimizer=sgd", "lamb or adamw"),
        ("second.tfrecord", "in quotes"),
    ],
)
def test_a_bad_flag_gets_one_line(argument, mention):
    assert run("run_pretraining", *REQUIRED, argument).refused(mention).stderr.count("\n") == 1


def test_missing_flags_and_commands_are_named():
    run("run_pretraining").refused("--input_file and --output_dir")
    run("pretrian").refused("Try pretrain")


def test_a_file_name_cannot_steer_the_terminal(tmp_path):
    outcome = run("train_vocab", input_file="a\x1b[2Jb", output_dir=tmp_path).refused(r"a\x1b[2Jb")
    assert "\x1b" not in outcome.stderr


def test_help_needs_no_tensorflow():
    script = (
        "import sys; from albert_tpu.commands import COMMANDS, main\n"
        "assert not any(main([name, '--help']) for name in COMMANDS)\n"
        "assert 'tensorflow' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"usage: albert-tpu {name}" in done.stdout for name in COMMANDS)


@pytest.mark.parametrize("name", ["run_pretraining", "create_pretraining_data"])
def test_the_originals_script_names_work(name):
    done = subprocess.run([sys.executable, ROOT / f"{name}.py"], capture_output=True, text=True)
    assert done.returncode == 2
    assert f"albert-tpu {name} --help" in done.stderr
