"""Every form of stored model opens with its config and vocabulary, or is refused with a remedy."""

import http.server
import json
import shutil
import subprocess
import sys
import threading
import zlib

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from albert_tpu import files
from albert_tpu.errors import Refused
from albert_tpu.export.saved_model.encoder import save_encoder
from albert_tpu.export.source import load_source
from albert_tpu.export.transformers_folder import write_transformers
from albert_tpu.finetune.head import Head
from albert_tpu.finetune.stored_head import head_of
from albert_tpu.model.checkpoint import write_checkpoint
from albert_tpu.model.config import load_config
from albert_tpu.model.formats import hub
from albert_tpu.model.pretrained import open_pretrained, save_beside
from albert_tpu.text import load_tokenizer
from albert_tpu.text.tokenizer import VocabularyChoice
from tests.runs import assert_same_tensors
from tests.small_model import random_weights, small_config
from tests.support import run

CONFIG = small_config()
WEIGHTS = random_weights(CONFIG)
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Café", "cafe", "café", "Cafe"]


@pytest.fixture(scope="module")
def pieces_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("pieces") / "pieces.txt"
    path.write_text("\n".join(PIECES), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def cased(pieces_file):
    return load_tokenizer(pieces_file, do_lower_case=False)


def save_run(folder, tokenizer, weights=WEIGHTS):
    files.make_dirs(str(folder))
    write_checkpoint(f"{folder}/model.ckpt-3", weights | {"global_step": np.int64(3)})
    save_beside(str(folder), CONFIG, tokenizer)
    return str(folder)


@pytest.fixture(scope="module")
def transformers_folder(cased, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    write_transformers(CONFIG, WEIGHTS, cased, None, str(folder))
    (folder / "vocabulary.json").unlink()
    return folder


@pytest.fixture
def theirs(transformers_folder, tmp_path):
    return shutil.copytree(transformers_folder, tmp_path / "theirs")


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


def assert_is_the_model(path):
    model = open_pretrained(str(path))
    assert model.config == CONFIG
    assert model.tokenizer.encode("Café") == [5]
    assert_same_tensors(model.read(model.shapes), WEIGHTS)


def refusal(path, **options):
    with pytest.raises(Refused) as caught:
        model = open_pretrained(str(path), **options)
        model.config, model.tokenizer, model.read(WEIGHTS)
    return str(caught.value)


@pytest.mark.slow
@pytest.mark.tensorflow
def test_a_run_and_its_export_to_transformers(tmp_path, cased):
    folder, export = save_run(tmp_path / "run", cased), tmp_path / "theirs"
    assert_is_the_model(folder)
    run("export", init_checkpoint=folder, export_path=export, format="transformers").succeeded()
    assert_is_the_model(export)


@pytest.mark.slow
def test_a_saved_model(tmp_path, cased):
    source = load_source(open_pretrained(save_run(tmp_path / "run", cased)))
    save_encoder(source, str(tmp_path / "saved/encoder"))
    for part in ("", "encoder", "encoder/saved_model.pb"):
        assert_is_the_model(tmp_path / "saved" / part)


@pytest.mark.parametrize("part", ["", "model.safetensors"])
def test_a_transformers_folder(theirs, part):
    assert_is_the_model(theirs / part)


def test_a_tf1_hub_module(tmp_path, cased):
    for part in ("variables", "assets"):
        (tmp_path / part).mkdir()
    stored = {f"module/{name}": array for name, array in WEIGHTS.items()}
    write_checkpoint(str(tmp_path / "variables/variables"), stored)
    assert "--albert_config_file" in refusal(tmp_path)
    save_beside(str(tmp_path / "assets"), CONFIG, cased)
    assert_is_the_model(tmp_path)


def test_a_fine_tuning_run_gives_its_best_weights_and_its_head(tmp_path, cased):
    folder = save_run(tmp_path / "run", cased)
    write_checkpoint(f"{folder}/model.ckpt-best", WEIGHTS)
    assert open_pretrained(folder).name.endswith("model.ckpt-3")
    (head := Head(kind="tagging", max_seq_length=9, labels=("O", "X"))).save(folder)
    assert open_pretrained(folder).name.endswith("model.ckpt-best")
    assert head_of(open_pretrained(folder)) == head


@pytest.mark.parametrize(
    ("name", "outputs", "expected"),
    [
        ("output_weights", 3, ("classification", ("0", "1", "2"))),
        ("output_weights", 1, None),
        ("cls/squad/output_weights", 2, ("span", ())),
        ("answer_class/dense_1/kernel", 12, ("span_beam", ())),
    ],
)
def test_the_originals_heads_are_known_by_their_weights(tmp_path, cased, name, outputs, expected):
    folder = save_run(tmp_path / "run", cased, WEIGHTS | {name: np.ones((outputs, 12), np.float32)})
    head = head_of(open_pretrained(folder))
    assert (head and (head.kind, head.labels)) == expected


def test_casing_travels_and_flags_win(tmp_path, pieces_file, cased, theirs):
    def ids(folder, **flags):
        choice = VocabularyChoice(**flags)
        return open_pretrained(str(folder), vocabulary=choice).tokenizer.encode("Café")

    folder = save_run(tmp_path / "run", cased)
    assert ids(folder, vocab_file=str(pieces_file)) == [5]
    assert ids(folder, do_lower_case=True) == [7]
    change(theirs / "tokenizer_config.json", strip_accents=True)
    assert ids(theirs) == [8]
    (tmp_path / "other.txt").write_text("\n".join([*PIECES[:5], "x", "y", "cafe"]))
    with pytest.raises(Refused, match="is not the vocabulary of"):
        ids(folder, vocab_file=str(tmp_path / "other.txt"))


@pytest.mark.parametrize(
    ("name", "content", "mention"),
    [
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapanese"),
        ("tokenizer_config.json", {"tokenize_chinese_chars": False}, "tokenize_chinese_chars"),
        ("added_tokens.json", {"tat": len(PIECES)}, "add_tokens"),
        ("tokenizer.json", {"added_tokens": [{"id": len(PIECES), "content": "tat"}]}, "add_tokens"),
    ],
)
def test_a_tokeniser_with_other_rules_is_used_only_on_request(theirs, name, content, mention):
    (theirs / "vocab.txt").unlink()
    (theirs / "added_tokens.json").write_text("{}")
    change(theirs / name, **content)
    message, named = refusal(theirs), str(theirs / "tokenizer.json")
    assert mention in message and f"--vocab_file={named}" in message
    model = open_pretrained(str(theirs), vocabulary=VocabularyChoice(vocab_file=named))
    assert model.tokenizer.encode("Café") == [5]


@pytest.mark.parametrize(
    ("normalizer", "piece"),
    [
        (None, "Café"),
        ({"type": "BertNormalizer", "lowercase": False, "strip_accents": None}, "Café"),
        ({"type": "BertNormalizer", "lowercase": True, "strip_accents": None}, "cafe"),
        ({"type": "BertNormalizer", "lowercase": True, "strip_accents": False}, "café"),
        ({"type": "Sequence", "normalizers": [{"type": "NFD"}, {"type": "StripAccents"}]}, "Cafe"),
    ],
)
def test_casing_that_only_tokenizer_json_records_is_followed(theirs, normalizer, piece):
    change(theirs / "tokenizer.json", normalizer=normalizer)
    for kind in ("PreTrainedTokenizerFast", "BertTokenizer"):
        (theirs / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
        assert open_pretrained(str(theirs)).tokenizer.encode("Café") == [PIECES.index(piece)]


def test_a_transformers_config_keeps_its_meaning_of_gelu(theirs):
    change(theirs / "config.json", hidden_act="gelu")
    assert load_config(str(theirs / "config.json")).hidden_act == "gelu_erf"


@pytest.mark.parametrize(
    ("values", "mention"),
    [
        ({"model_type": "roberta"}, "roberta"),
        ({"layer_norm_eps": 1e-5}, "layer_norm_eps"),
        ({"position_embedding_type": "relative_key"}, "relative_key"),
        ({"tie_word_embeddings": False}, "tie_word_embeddings"),
        ({"hidden_act": "silu"}, "silu"),
        ({"is_decoder": True}, "is_decoder"),
        ({"num_hidden_layers": 18, "num_hidden_groups": 14}, "rounding"),
        ({"intermediate_size": 21}, "[12, 21]"),
        ({"embedding_size": 12}, "trained layer"),
    ],
)
def test_settings_that_our_model_lacks_are_refused(theirs, values, mention):
    change(theirs / "config.json", **values)
    assert mention in refusal(theirs)


def test_of_two_output_biases_the_one_that_transformers_trains_wins(theirs):
    stored = safetensors.numpy.load((theirs / "model.safetensors").read_bytes())
    first = stored["predictions.bias"]
    for second, expected in ((0 * first, first), (first + 1, first + 1)):
        both = stored | {"predictions.decoder.bias": second}
        (theirs / "model.safetensors").write_bytes(safetensors.numpy.save(both))
        [bias] = open_pretrained(str(theirs)).read(["cls/predictions/output_bias"]).values()
        np.testing.assert_array_equal(bias, expected)


def test_weights_that_cant_be_read_are_refused(theirs):
    path = theirs / "model.safetensors"
    whole = path.read_bytes()
    as_integers = {k: v.astype(np.int8) for k, v in safetensors.numpy.load(whole).items()}
    for content, mention in {
        whole[:-1]: "model.safetensors is damaged",
        whole[:50]: "model.safetensors is damaged",
        whole[:8] + b"[" + whole[9:]: "model.safetensors is damaged",
        b"": "model.safetensors is damaged",
        b"version https://git-lfs.github.com/spec/v1\n": "git lfs pull",
        safetensors.numpy.save(as_integers): "quantised",
    }.items():
        path.write_bytes(content)
        assert mention in refusal(theirs)
    path.rename(theirs / "pytorch_model.bin")
    assert "save_pretrained" in refusal(theirs)
    (theirs.parent / "outside").write_bytes(whole)
    for shards, mention in (({"a": "../outside"}, "not beside it"), (None, "no weight_map")):
        (theirs / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
        assert mention in refusal(theirs)


def test_what_is_no_model_is_refused_without_asking_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "download", lambda name: pytest.fail(f"It asked for {name}."))
    (tmp_path / "runs").mkdir()
    (tmp_path / "albert.tar.gz").touch()
    (tmp_path / "runs/model.tflite").touch()
    for path, mention in {
        "nowhere": "is not a checkpoint",
        "runs/typo": "hf://runs/typo",
        "rnus/model.ckpt-5": "is not a checkpoint",
        "albert.tar.gz": "Unpack",
        "runs": "is a TFLite export",
        "https://tfhub.dev/google/albert_base/3": "tensorflow_hub.resolve",
        "https://huggingface.co/albert/albert-base-v2/tree/main": "=albert/albert-base-v2.",
    }.items():
        assert mention in refusal(path)


class OneModelHub(http.server.BaseHTTPRequestHandler):
    """Serves its server's `folder` as owner/model, unless it `is_down`."""

    def do_GET(self):
        status, body = self.answer()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{zlib.crc32(body):040x}"')
        self.send_header("X-Repo-Commit", "c" * 40)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def answer(self):
        folder = self.server.folder
        if self.server.is_down:
            return 503, b""
        if self.path.startswith("/owner/model/resolve/"):
            return 200, (folder / self.path.rpartition("/")[2]).read_bytes()
        if self.path.startswith("/api/models/owner/model"):
            listed = [{"rfilename": path.name} for path in folder.iterdir()]
            return 200, json.dumps({"id": "owner/model", "siblings": listed}).encode()
        return 404, b""


@pytest.fixture
def local_hub(theirs, tmp_path, monkeypatch):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), OneModelHub)
    server.folder, server.is_down = theirs, False
    api = huggingface_hub.HfApi(endpoint=f"http://127.0.0.1:{server.server_port}", token=False)
    for name in ("model_info", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, name, getattr(api, name))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_the_cache_stands_in_for_a_hub_that_is_down(local_hub, theirs):
    (theirs / "pytorch_model.bin").write_text("unwanted")
    assert_is_the_model("owner/model")
    assert "pytorch_model.bin" not in files.list_dir(open_pretrained("owner/model").folder)
    local_hub.is_down = True
    assert_is_the_model("hf://owner/model")
    assert "doesn't answer" in refusal("owner/other")


def test_a_hub_name_without_a_model_is_refused(local_hub, theirs):
    assert "not a checkpoint or folder here, and the Hugging Face Hub has no" in refusal("rnus/a")
    (theirs / "model.safetensors").rename(theirs / "pytorch_model.bin")
    assert "owner/model has no model.safetensors" in refusal("owner/model")


def test_another_kind_of_model_is_refused_before_its_weights_are_fetched(local_hub, theirs):
    change(theirs / "config.json", model_type="roberta")
    assert "roberta" in refusal("owner/model")
    assert files.list_dir(hub.download("owner/model")) == ["config.json"]


@pytest.mark.slow
def test_importing_the_package_doesnt_start_tensorflow():
    program = "import sys, albert_tpu; albert_tpu.load_model; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
