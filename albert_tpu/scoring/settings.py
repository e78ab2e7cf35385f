"""What `score` is asked to do."""

import dataclasses

from albert_tpu.errors import Refused
from albert_tpu.options import Settings, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scoring(Settings):
    init_checkpoint: str = option(
        help="A run folder, checkpoint, SavedModel, transformers folder or Hugging Face name."
    )
    text: str | None = option(None, help="One sentence.")
    input_file: str | None = option(
        None,
        help="A .txt file with a sentence on each line, or a table (CSV, TSV, JSON Lines or xlsx) "
        "of sentences or minimal pairs. Also a folder, a pattern or a comma-separated list.",
    )
    output_file: str | None = option(
        None, help="A .csv, .tsv, .jsonl or .xlsx file for the input's rows with their scores."
    )
    json: bool = option(False, help="Print one JSON object in place of the text.")
    albert_config_file: str | None = option(
        None, help="A JSON config or a preset, if none lies beside the weights."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.text is None) == (not self.input_file):
            raise Refused("Give either --text, for one sentence, or --input_file.")
