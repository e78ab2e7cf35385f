import bz2
import csv
import gzip
import io
import itertools
import json
import lzma
import textwrap
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest
from backports import zstd

from albert_tpu.errors import Refused
from albert_tpu.text.corpus import Corpus, CorpusSettings, Document
from tests.support import as_text, base_documents, shared

DOCUMENTS = [["Schön ist es.", "Er ging."], *base_documents()]
TEXT = as_text(DOCUMENTS)
PARAGRAPHS = [" ".join(f"{line.capitalize()}." for line in lines) for lines in base_documents()[:9]]
ROWS = ['He said "no", twice;\tthen left.\nA second paragraph.', "Schön.", '"Quoted" first']
ROW_LINES = [row.split("\n") for row in ROWS]


def lines_of(documents):
    return [document.lines for document in documents]


def corpus(input_file, **flags):
    return Corpus(CorpusSettings(input_file=str(input_file), **flags))


def with_long_window(data):
    """Streamed, since a known size would shrink the window."""
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    return compressor.compress(data) + compressor.flush()


SAVED_AS = {
    "plain": TEXT,
    "bom and crlf": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "boms anywhere": TEXT.replace("\n", "\n\ufeff"),
    "spaces in blank lines": TEXT.replace("\n\n", "\n \t\xa0\n\n"),
    "nfd": unicodedata.normalize("NFD", TEXT),
    "no last newline": TEXT.rstrip(),
    **{name: TEXT.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    **{module.__name__: module.compress(TEXT.encode()) for module in (gzip, bz2, lzma, zstd)},
    "zstd --long": with_long_window(TEXT.encode()),
    "pzstd": b"P*M\x18\4\0\0\0size" + zstd.compress(TEXT.encode()),
    "two zstd frames": b"".join(zstd.compress(part.encode()) for part in (TEXT[:99], TEXT[99:])),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_how_a_file_was_saved_makes_no_difference(read, form):
    assert read(SAVED_AS[form]) == [Document(lines, True) for lines in DOCUMENTS]


@pytest.mark.parametrize("ending", ["", "."])
def test_even_lines_without_blank_lines_are_sentences_of_one_document(read, ending):
    lines = [line + ending for document in base_documents() for line in document]
    assert read("\n".join(lines)) == [Document(lines, True)]


def test_paragraphs_and_documents_a_line(read):
    grouped = [PARAGRAPHS[:4], PARAGRAPHS[4:]]
    assert read(as_text(grouped)) == [Document(lines, False) for lines in grouped]
    assert read("\n".join(PARAGRAPHS)) == [Document([line], False) for line in PARAGRAPHS]
    assert read("\n".join(PARAGRAPHS), input_format="sentences") == [Document(PARAGRAPHS, True)]


@pytest.mark.parametrize("width", [50, 72, 120])
def test_wrapped_prose_is_unwrapped_and_cut_at_chapters(read, width):
    chapters = [PARAGRAPHS[:4], PARAGRAPHS[4:]]
    wrapped = ["\n\n".join(textwrap.fill(text, width) for text in chapter) for chapter in chapters]
    assert read("\n\n\n\n".join(wrapped)) == [Document(lines, False) for lines in chapters]


def test_wrapped_japanese_is_joined_without_spaces(read):
    paragraph = "吾輩は猫である。名前はまだ無いのだ。" * 20
    assert lines_of(read(textwrap.fill(paragraph, 35).replace("\n。", "。\n"))) == [[paragraph]]


def test_wikiextractor_loses_titles_markup_and_empty_pages(read):
    text = (
        '<doc id="1" url="u" title="A &amp; B">\nA &amp; B\n\n\n</doc>\n'
        '<doc id="2" url="u" title="C">\nC\n\nR&amp;D, 1 &lt; 2.&lt;br&gt;\n\nMore.\n</doc>\n'
    )
    assert read(text) == [Document(["R&D, 1 < 2.", "More."], False)]


def test_wikitext_articles_span_their_sections(read):
    text = " \n = A = \n \n One @-@ two . \n \n = = Part = = \n \n Three . \n \n = B = \n Four . \n"
    assert lines_of(read(text)) == [["One-two .", "Three ."], ["Four ."]]


def test_json_lines(read):
    text = "\n".join(json.dumps({"id": 1, "text": row, "other": "x"}) for row in [*ROWS, None])
    assert lines_of(read(text)) == ROW_LINES
    assert lines_of(read(text, text_column="other")) == [["x"]] * 4
    odd = r'{"text": "<p>A &amp; <b>B</b></p><p>e\u0301\ud83d</p>"}'
    assert lines_of(read(odd)) == [["A & B", "é"]]


@pytest.mark.parametrize("text", ["a\n\u0301b", "a\t\u0323b", "a\x1e\u0301b", "a\\n\u0301\n\u0300"])
def test_an_accent_after_a_json_escape_reads_as_if_it_were_escaped_too(read, text):
    assert read(json.dumps({"text": text}, ensure_ascii=False)) == read(json.dumps({"text": text}))


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("title", ["", "Exported today\n\n", "Exported, today\n"])
def test_tables_are_recognised_without_an_extension(read, delimiter, title):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", " Text"), *enumerate(ROWS)])
    assert lines_of(read(title + table.getvalue())) == ROW_LINES


@pytest.mark.parametrize("delimiter", ",\t")
def test_a_cell_whose_lines_look_like_rows_is_one_document(read, delimiter):
    table, lines = io.StringIO(), ["The town grew.", f"12{delimiter}000 lived there."]
    csv.writer(table, delimiter=delimiter).writerows(
        [("id", "text"), (1, "a"), (2, "\n".join(lines))]
    )
    assert lines_of(read(table.getvalue(), "a.csv")) == [["a"], lines]


def test_tsv_may_have_literal_quotes_and_no_header(read):
    text = '1\t"Open and never closed\n2\t"So" he said\n'
    expected = [['"Open and never closed'], ['"So" he said']]
    assert lines_of(read(text, "a.tsv", text_column="2")) == expected


@pytest.mark.parametrize("delimiter", "\t;|")
@pytest.mark.parametrize("name", ["a.csv", "a.txt"])
def test_commas_in_the_first_row_of_a_headerless_table_are_text(read, delimiter, name):
    texts = ["Yes, it rained, he said.", "No.", "Well, no.", "It did."]
    table = "".join(f"{number}{delimiter}{text}\n" for number, text in enumerate(texts))
    assert lines_of(read(table, name, text_column="2")) == [[text] for text in texts]


def parquet(**columns):
    table = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), table, row_group_size=2)
    return table.getvalue()


def test_parquet(read):
    assert lines_of(read(parquet(id=range(4), text=[*ROWS, None]))) == ROW_LINES


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (b"", "a", "holds no text"),
        (b"\xef\xbb\xbf \n\n", "a", "holds no text"),
        (b"fine\n" * 6 + b"bad \xff\n", "a", "a, line 7, .*--input_encoding=.*--skip_bad_lines"),
        ("fine\nSchön ist es.\n".encode("cp1252"), "a", "line 2, .*'Schön ist es.', .*=cp1252"),
        (b"fine\nbad\0\n", "a", "line 2, holds a NUL"),
        ("Всё смешалось в доме Облонских.\n".encode("cp1251") * 20, "a", "=cp1251"),
        (b'{"text": "a"}\n{"text": \n', "a", "line 2, is not a whole JSON"),
        (b'// note\n{"text": "a b c"}\n', "a", "line 1, is not a whole JSON"),
        (b'[\n {"text": "a"}\n]', "a", "jq -c"),
        (b'{"words": "a"}', "a", "only 'words'.*--text_column"),
        (b'{"text": 5}', "a", "no string under 'text'"),
        (b"id,words\n1,a\n", "a.csv", "only 'id', 'words'.*--text_column"),
        (b"id,type,message\n1,text,Hi\n2,image,\n", "a.csv", "only 'id', 'type', 'message'"),
        (b"by,type,message\nA,text,Hi\nB,text,Ho\n", "a.csv", "only 'by', 'type', 'message'"),
        (b"id,text\n1,a\n2,b,c\n", "a.csv", "line 3, has 3 columns instead of 2"),
        (b'id,text\n1,"a\n2,b\n', "a.csv", "line 2, starts a row with an unmatched quote"),
        (parquet(words=["a"]), "a", "only 'words'"),
        (parquet(text=[1]), "a", "doesn't hold strings"),
        (parquet(text=["a"])[:-9], "a", "not a whole Parquet"),
        (b"PK\x03\x04", "a", "archive"),
        *[(m.compress(TEXT.encode())[:-20], "a", "cut short") for m in (gzip, bz2, lzma, zstd)],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_refused(read, content, name, message):
    with pytest.raises(Refused, match=message):
        read(content, name)


@pytest.mark.parametrize(
    "flags", [{"language": "turkish"}, {"input_encoding": "hex"}, {"input_encoding": "idna"}]
)
def test_bad_flags_are_refused(flags):
    with pytest.raises(Refused, match=f"--{next(iter(flags))} is"):
        CorpusSettings(input_file="a", **flags)


def test_bad_lines_are_skipped_on_request_and_counted_once(tmp_path, caplog):
    (tmp_path / "a").write_bytes(b"one\nbad \xff\ntwo\nbad \xfe\nthree\n")
    text = corpus(tmp_path, skip_bad_lines=True)
    assert lines_of(text.documents()) == lines_of(text.documents()) == [["one", "two", "three"]]
    assert caplog.text.count("Bad lines skipped: 2") == 1


@pytest.mark.parametrize("content", ["Всё\nещё\n".encode("cp1251"), b'{"review": "a"}\n' * 2])
def test_a_file_of_nothing_but_bad_lines_is_named(tmp_path, caplog, content):
    (tmp_path / "good").write_text("one\n")
    (tmp_path / "lost").write_bytes(content)
    (tmp_path / "empty").touch()
    assert lines_of(corpus(tmp_path, skip_bad_lines=True).documents()) == [["one"]]
    assert f"whole: 1, with 2 bad lines. The first: {tmp_path / 'lost'}, line 1" in caplog.text


def test_an_encoding_applies_only_to_files_that_need_it(tmp_path):
    for encoding in ("cp1252", "utf-8", "utf-16"):
        (tmp_path / encoding).write_bytes("Schön\n".encode(encoding))
    assert lines_of(corpus(tmp_path, input_encoding="latin-1").documents()) == [["Schön"]] * 3


def test_one_bad_byte_does_not_turn_utf8_into_another_encoding(read):
    content = "Всё смешалось.\n".encode() * 6 + b"bad \xff\n"
    for flags in ({}, {"input_encoding": "cp1251"}):
        with pytest.raises(Refused, match=r"line 7.*UTF-8 otherwise"):
            read(content, **flags)
        assert lines_of(read(content, skip_bad_lines=True, **flags)) == [["Всё смешалось."] * 6]


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("gbk", "我们喜欢音乐，今天学习中文。"),
        ("utf-16-le", "我们喜欢音乐，今天学习中文。"),
        ("cp932", "吾輩は猫である。"),
        ("cp874", "ฉันชอบดื่มน้ำมาก"),
    ],
)
def test_other_encodings_are_not_taken_for_utf8(read, encoding, line):
    assert lines_of(read(line.encode(encoding), input_encoding=encoding)) == [[line]]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_not_forced_on_utf8(read, encoding):
    assert lines_of(read("Schön\nist es.\n", input_encoding=encoding)) == [["Schön", "ist es."]]
    assert lines_of(read("Only ASCII\n", input_encoding=encoding)) == [["Only ASCII"]]
    wide = "Schön\n".encode(encoding)
    assert lines_of(read(wide, input_encoding=encoding)) == [["Schön"]]


def test_files_that_start_alike_have_one_order_however_they_are_named_or_saved(tmp_path):
    texts = [f"{TEXT}ending {number}\n".encode() for number in (1, 2)]
    orders = []
    for first, second in itertools.permutations(texts):
        for save in (bytes, gzip.compress):
            (tmp_path / "a").write_bytes(first)
            (tmp_path / "b").write_bytes(save(second))
            orders.append(lines_of(corpus(tmp_path).documents()))
    assert orders == orders[:1] * 4 and len(orders[0]) == 2 * len(DOCUMENTS)


@pytest.mark.parametrize(
    ("header", "row", "column"),
    [("", "{}\tOne more.", "2"), ("id,review\n", "{},One more.", "review")],
)
def test_columns_are_read_as_plain_text_only_on_request(read, header, row, column):
    text = header + "".join(f"{row.format(number)}\n" for number in range(9))
    assert lines_of(read(text, text_column=column)) == [["One more."]] * 9
    assert lines_of(read(text, input_format="sentences")) == [text.splitlines()]
    assert read(TEXT.replace("\n", "\n\t")) == read(TEXT)
    with pytest.raises(Refused, match=r"corpus\.txt has columns.*--text_column.*=sentences"):
        read(text)


def test_files_end_documents_and_their_names_do_not_matter(tmp_path):
    first, second = tmp_path / "a [1].txt", tmp_path / "deep" / "b.txt"
    second.parent.mkdir()
    (tmp_path / ".hidden").write_text("no")
    (tmp_path / "deep" / "empty.txt").touch()
    results = []
    for texts in (("one", "two"), ("two", "one")):
        first.write_text(texts[0])
        second.write_text(texts[1])
        for pattern in (tmp_path, f"{tmp_path}/**/*.txt", f"{second},{first},{second}"):
            results.append(lines_of(corpus(pattern).documents()))
    assert results == [[["two"], ["one"]]] * 6
    with pytest.raises(Refused, match=r"none\*, which matches no file"):
        corpus(f"{first},{tmp_path}/none*")


def test_progress_adds_up_to_the_size_on_disk(tmp_path):
    (tmp_path / "a").write_text(TEXT, encoding="utf-8")
    (tmp_path / "b").write_bytes(gzip.compress(TEXT.encode()))
    (tmp_path / "c").write_bytes(parquet(text=ROWS))
    text, steps = corpus(tmp_path), []
    list(text.documents(steps.append))
    assert sum(steps) == text.total_bytes == sum(path.stat().st_size for path in tmp_path.iterdir())


@pytest.mark.parametrize("as_json", [False, True])
def test_a_long_line_comes_whole_in_parts_cut_between_sentences(read, as_json):
    line = " ".join(PARAGRAPHS * 300)
    *parts, last = read(
        "\n".join(json.dumps({"text": t}) if as_json else t for t in (line, "End."))
    )
    assert last == Document(["End."], False)
    assert [part.continues for part in parts] == [False] + [True] * (len(parts) - 1)
    assert max(sum(map(len, part.lines)) for part in parts) < 600_000
    fragments = [text for part in parts for text in part.lines]
    assert " ".join(fragments) == line
    assert all(text.endswith(".") for text in fragments)


@pytest.mark.parametrize(
    ("path", "description", "documents"),
    [
        ("parity/corpus.txt", "one sentence a line", 37),
        ("data/formats/sample_text.txt", "one sentence a line", 3),
        ("data/formats/cooking.jsonl", "JSON Lines", 300),
        ("data/formats/wikiextractor_wiki_13", "WikiExtractor output", 22),
        ("data/corpus/en/gutenberg", "hard-wrapped prose (9 files)", None),
        ("data/corpus/en/sotu", "one document a line (233 files)", 233),
        ("data/corpus/en/wikitext-2", "WikiText (2 files)", 122),
        ("data/corpus/other/hi_xquad.txt", "one paragraph a line", 48),
        ("data/corpus/other/ru_xquad.txt", "one paragraph a line", 48),
        ("data/corpus/other/ja_neko.txt", "one sentence a line", None),
        ("data/corpus/other/ru_taiga.txt", "one sentence a line", 1),
        ("data/corpus/other/th_tud.txt", "one sentence a line", 1),
        ("data/corpus/other/ko_wikipedia.txt", "WikiExtractor output", 109),
        ("data/corpus/other/zh_wikipedia.jsonl", "JSON Lines", 222),
    ],
)
def test_real_corpora_are_recognised(path, description, documents, caplog):
    caplog.set_level("INFO")
    count = sum(not part.continues for part in corpus(shared(path)).documents())
    assert f"read as {description}" in caplog.text
    assert documents in (None, count)
