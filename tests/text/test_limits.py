"""Inputs past every reasonable size, read in a process whose memory is capped."""

import gzip
import subprocess
import sys

import pyarrow
import pyarrow.parquet
import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits"),
]

MB = 2**20
READ_UNDER_CAP = """
import re, resource, sys
from albert_tpu.errors import Refused
from albert_tpu.text.corpus import Corpus, CorpusSettings
if sys.argv[1].endswith("parquet"):
    import pyarrow.parquet
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 96 * 2**20,) * 2)
try:
    documents = Corpus(CorpusSettings(input_file=sys.argv[1])).documents()
    print(sum(len(line) for document in documents for line in document.lines))
except Refused as refusal:
    print(refusal)
"""


def read_under_cap(path):
    command = [sys.executable, "-c", READ_UNDER_CAP, path]
    result = subprocess.run(command, capture_output=True, text=True)
    path.unlink()
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (b"", str(128 * MB)),
        (b'{"text": "', "line 1, is over 32 MB"),
        (b"id,text\n" + b"1,a\n" * 30 + b'2,"', "line 32, is over 32 MB"),
    ],
    ids=["plain", "json", "csv"],
)
def test_a_line_larger_than_memory_is_streamed_or_refused(tmp_path, start, expected):
    with (tmp_path / "line").open("wb") as file:
        file.writelines([start, *[b"a" * MB] * 128])
    assert expected in read_under_cap(tmp_path / "line")


@pytest.mark.parametrize("unit", [b"a", b"word word word.\n"])
def test_a_file_that_expands_beyond_real_text_is_refused(tmp_path, unit):
    (tmp_path / "bomb").write_bytes(gzip.compress(unit * (MB // len(unit))) * 1024)
    assert "expands over 250 times" in read_under_cap(tmp_path / "bomb")


def test_so_is_parquet(tmp_path):
    table = pyarrow.table({"text": ["a" * 30 * MB]})
    pyarrow.parquet.write_table(table, tmp_path / "bomb.parquet", compression="zstd")
    assert "expands over 250 times" in read_under_cap(tmp_path / "bomb.parquet")


def test_deeply_nested_json_is_refused(tmp_path):
    (tmp_path / "deep").write_text('{"text": ' + "[" * MB + "]" * MB + "}\n")
    assert "line 1, is nested too deeply" in read_under_cap(tmp_path / "deep")
