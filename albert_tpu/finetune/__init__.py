"""Fine-tuning: one task on the shared step, engines and supervisor, with a choice of heads.

Each kind of task has a folder (texts, tagging, squad, race), whose split.py turns files into a
`Problem` and a model's outputs into scores and predictions. From there all kinds go one way:

    run.py           the phases of a command, with the model from start.py
    job.py           the step and the supervisor's job
    input.py         a split's ids as batches
    task.py          a batch's loss, from head_outputs.py
    scoring.py       an evaluation's outputs as scores, and their files
"""
