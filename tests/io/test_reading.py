"""Files as people save them give the records of a clean file."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import xopen
from Bio import SeqIO, bgzf
from hypothesis import given, settings
from hypothesis import strategies as st

from gputok.corpus.output.numbering import numbered
from gputok.data import Windows
from gputok.io import text
from gputok.io.paths import find_inputs
from gputok.io.sequences import fastq, read_blocks, read_sequences, splitting
from gputok.io.sequences.splitting import split_file

BOM = b"\xef\xbb\xbf"
RECORDS = [("one first > record", b"ACGTNacgtnACGTAC"), ("empty", b""), ("três µ", b"MKV*"), ("", b"GG")]
FASTA = ">one first > record\nACGTNacgtn\nACGTAC\n>empty\n>três µ\nMKV*\n>\nGG\n".encode()
FASTQ = (
    "@one first > record\nACGTNacgtnACGTAC\n+\n@IIIIIIIIIIIIII+\n@empty\n\n+\n\n"
    "@três µ\nMKV*\n+três µ\n;>+@\n@\nGG\n+\n+I\n"
).encode()
LINES = b"e2e4 e7e5  g1f3\nACGT\n<+>MK\n"
NUMBERED = [("1", b"e2e4 e7e5  g1f3"), ("2", b"ACGT"), ("3", b"<+>MK")]


def bgzipped(content):
    buffer = io.BytesIO()
    with mock.patch.object(buffer, "close"), bgzf.BgzfWriter(fileobj=buffer) as writer:
        writer.write(content)
    return buffer.getvalue()


COMPRESSIONS = {
    "gzip": gzip.compress,
    "bgzip": bgzipped,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": xopen.zstd.compress,
}
WAYS = {
    "clean": lambda content: content,
    "crlf": lambda content: content.replace(b"\n", b"\r\n"),
    "cr": lambda content: content.replace(b"\n", b"\r"),
    "cr cr lf": lambda content: content.replace(b"\n", b"\r\r\n"),
    "bom": lambda content: BOM + content,
    "no final newline": lambda content: content[:-1],
    "blank lines": lambda content: b"\n \n" + content.replace(b"\n", b"\n\n\t\n"),
    "trailing blanks": lambda content: content.replace(b"\n", b" \t\n"),
    "indented": lambda content: b" " + content.replace(b"\n", b"\n "),
    "comments": lambda content: b"; a title\n;>not a header\n" + content + b"; the end",
    "gzip members": lambda content: b"".join(map(gzip.compress, [content[:9], b"", content[9:]])),
    **COMPRESSIONS,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("content", "expected"),
    [(FASTA, RECORDS), (FASTQ, RECORDS), (LINES, NUMBERED)],
    ids=["fa", "fq", "lines"],
)
def test_saved_like_this_it_reads_like_a_clean_file(saved, chunk_bytes, way, content, expected):
    assert list(read_sequences(saved(WAYS[way](content)))) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", []),
        (BOM + b"\r\n \n", []),
        (b">a\nAC GT\tAC\n; note\nGT\n", [("a", b"ACGTACGT")]),
        (b"@a\nAC GT\n+\nIIII\n; note\n@b\nA\n+\nI\n", [("a", b"ACGT"), ("b", b"A")]),
        (b"@a\nACG\nTA\n+\n@II\n+I\n@b\n+\n", [("a", b"ACGTA"), ("b", b"")]),
        (BOM + b">a\nAC\n" + BOM + b">b\nGT\n", [("a", b"AC"), ("b", b"GT")]),
        (b">a\n<+>MKVLLLLLLL<->acgt<mask>\n", [("a", b"<+>MKVLLLLLLL<->acgt<mask>")]),
        (b">caf\xe9\nAC\n", [("caf\\xe9", b"AC")]),
    ],
)
def test_particular_files(saved, chunk_bytes, content, expected):
    assert list(read_sequences(saved(content))) == expected


@pytest.mark.parametrize("name", ["reads.gz", "reads.xz", "reads.fastq", "reads.TXT"])
def test_the_content_decides_and_not_the_extension(saved, name):
    assert list(read_sequences(saved(FASTA, name))) == RECORDS
    assert list(read_sequences(saved(bz2.compress(FASTA), name))) == RECORDS


def test_standard_input_is_read_without_torch():
    program = "import sys, gputok.data as d; print(list(d.read_sequences('-')), 'torch' in sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], input=gzip.compress(b">a\nAC\n"), capture_output=True
    )
    assert done.stdout == b"[('a', b'AC')] False\n"


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (b"My genes\n\n>a\nACGT\n", 3, "title"),
        (b"# reads\n@a\nAC\n+\nII\n", 2, "title"),
        (b">a\nACGT\nACGTACGTACGTACGTACGTAC>b\nGG\n", 3, "line break"),
        (b">a\n" + b"ACGT" * 50 + b"\n@b\nAC\n+\nII\n", 3, "FASTQ header"),
        (b">a\nACGT\n# note\n", 3, "'#'"),
        (b">a\nMKV<mas\n>b\nAC>c\nGT\n", 4, "line break"),
        (b">a\n<+>MKV>b\nGT\n", 2, "line break"),
        (b">a\nAC\nG\0\0\0", 3, "zero byte"),
        (b"@a\nA\n+\nI\n@b\nACGT\n+\nIII\n@c\nA\n+\nI\n", 8, "lengths disagree.*4 letters.*3 of quality"),
        (b"@a\nACGT\n+\nIIIII\n", 4, "lengths disagree.*4 letters.*5 of quality"),
        (b"@a\nACGT\n+\nIII", 4, "lengths disagree"),
        # The next record has just as many characters as are missing.
        (b"@a\nACGTACG\n+\nII\n@b\nA\n+\nI\n", 4, "lengths disagree"),
        (b"@a\nA\n+\nI\n@b\nAC", 5, "truncated"),
        (b"@a\nAC\n@b\nAC\n+\nII\n", 3, "no '\\+' line"),
        (b"@a\nA\n+\nI\n>b\nAC\n", 5, "expected a FASTQ header"),
        (b";1.e4 e5\n;1.d4 d5\n", 1, "comment"),
    ],
)
def test_a_broken_file_is_refused_with_its_line(saved, chunk_bytes, content, line, cause):
    with pytest.raises(ValueError, match=rf"broken\.fa, line {line}: .*{cause}"):
        list(read_sequences(saved(content, "broken.fa")))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (FASTA.decode().encode("utf-16"), "UTF-16"),
        (FASTA.decode().encode("utf-16-be"), "UTF-16"),
        (bgzipped(b"BAM\1\0\0\0\0\0\0\0\0"), "BAM"),
        (b"@HD\tVN:1.6\nr\t4\t*\t0\t0\t*\t*\t0\t0\tAC\tII\n", "SAM"),
        (b"LOCUS       X 4 bp DNA\nORIGIN\n        1 acgt\n//\n", "GenBank"),
        (b"ID   X; SV 1; linear; 4 BP.\nSQ   Sequence 4 BP;\n", "EMBL"),
        (b'[Event "?"]\n\n1. e4 e5 *\n', "PGN"),
        (b">P1;X\nA description\nMKV*\n", "PIR"),
        (b"chr1\t100\t6\t60\t61\n", "BED or .fai"),
        (b"id,sequence\na,ACGT\n", "table"),
        (b"text,label\nACGT,1\n", "table"),
        (b"ACGT,1\nGGCA,0\n", "table.*Table"),
        (b"ACGT 1\nGGCA 0\n", "table.*Table"),
        (b"lacZ\tACGT\n", "table.*Table"),
        (b"lacZ;ACGT\n", "table.*Table"),
        (b"mutant,mutated_sequence\nM1A,AKV\n", "table.*Table"),
        (b"sequence\nACGT\n", "heading"),
        (b'{"name": "a", "input_ids": [1]}\n', "gputok decode"),
        (gzip.compress(gzip.compress(FASTA)), "compressed twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_format_is_refused_by_name(saved, content, cause):
    with pytest.raises(ValueError, match=rf"sequences, line 1: .*{cause}"):
        list(read_sequences(saved(content)))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_compressed_file_cut_anywhere_is_refused(saved, compression):
    whole = COMPRESSIONS[compression](FASTA)
    for size in range(6, len(whole)):
        with pytest.raises(ValueError, match=r"sequences.*(truncated|damaged)"):
            list(read_sequences(saved(whole[:size])))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_damaged_compressed_file_is_refused(saved, compression):
    damaged = bytearray(COMPRESSIONS[compression](FASTA * 50))
    damaged[8:40] = bytes(byte ^ 0x55 for byte in damaged[8:40])
    with pytest.raises(ValueError, match=r"sequences.*(truncated|damaged)"):
        list(read_sequences(saved(damaged)))


@st.composite
def sequence_files(draw):
    kind = draw(st.sampled_from(["fasta", "fastq"]))
    width = draw(st.sampled_from([1, 3, 10, 1000]))
    names = st.text("ab>@+; é|", max_size=6).map(lambda name: f"n{name}".strip())
    lines = []
    for name, letters in draw(st.lists(st.tuples(names, st.text("ACGTNacgt*-", max_size=40)), min_size=1)):
        qualities = draw(st.text("@+;>I!", min_size=len(letters), max_size=len(letters)))
        letters, qualities = (
            [t[at : at + width] for at in range(0, len(t) or 1, width)] for t in (letters, qualities)
        )
        lines += [f">{name}", *letters] if kind == "fasta" else [f"@{name}", *letters, "+", *qualities]
    return kind, "\n".join(lines) + "\n"


@settings(max_examples=200, deadline=None, derandomize=True)
@given(sequence_files(), st.integers(1, 200), st.integers(1, 100), st.sampled_from(["\n", "\r\n"]))
def test_random_files_whole_and_in_parts_against_biopython(
    tmp_path_factory, file, chunk, part_bytes, newline
):
    kind, content = file
    expected = [(record.description, bytes(record.seq)) for record in SeqIO.parse(io.StringIO(content), kind)]
    path = tmp_path_factory.getbasetemp() / "random"
    path.write_text(content, "utf-8", newline=newline)
    with mock.patch.object(text, "CHUNK_BYTES", chunk), mock.patch.object(fastq, "_BLOCK_BYTES", chunk):
        assert list(read_sequences(path)) == expected
        try:
            assert records_of(numbered(split_file(str(path), part_bytes), 1)) == expected
        except ValueError:
            # Wrapped qualities can look like a whole record, and a cut there is refused.
            assert kind == "fastq" and content.count("\n") > 4 * len(expected)
        # Cuts inside records, as where these are too long to find the end of.
        with mock.patch.object(splitting, "_next_cut", lambda _, offset, size, found: offset):
            assert kind == "fastq" or records_of(numbered(split_file(str(path), part_bytes), 1)) == expected


def records_of(parts):
    blocks = [block for part in parts for block in read_blocks(part)]
    return [record for block in blocks for record in zip(block.names(), block.sequences(), strict=True)]


@pytest.mark.parametrize("content", [FASTA, FASTQ, b"; note\n\n" + LINES], ids=["fa", "fq", "lines"])
def test_parts_hold_the_same_records_with_the_same_names(saved, content):
    path = saved(BOM + content * 20)
    parts = numbered(split_file(str(path), 100), 1)
    assert len(parts) > 5
    assert records_of(parts) == list(read_sequences(path))
    assert len(split_file(str(saved(gzip.compress(content * 20))), 10)) == 1


def test_an_error_in_a_later_part_has_the_line_of_the_file(saved):
    parts = split_file(str(saved(b">a\r\nACGT\r\n" * 100 + b"# note\r\n")), 100)
    with pytest.raises(ValueError, match="line 201:"):
        records_of(parts[-1:])


def test_a_folder_gives_its_sequence_files_in_order(tmp_path):
    for name in ("b.fa", "b.fa.fai", "README.txt", ".hidden", "a/reads", "c.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    files, skipped = find_inputs([tmp_path])
    assert files == [str(tmp_path / name) for name in ("a/reads", "b.fa", "c.txt")]
    assert skipped == [str(tmp_path / name) for name in ("README.txt", "b.fa.fai")]
    (tmp_path / "none").mkdir()
    with pytest.raises(ValueError, match="no sequence files"):
        find_inputs([tmp_path / "none"])
    with pytest.raises(ValueError, match="empty"):
        find_inputs([""])


def test_a_folders_json_files_are_tables_if_their_rows_have_the_column(tmp_path):
    rows = BOM + b'\r\n {"id": 1, "seq": "AC"}\r\n'
    tables = {"a.json": rows, "b.json.gz": gzip.compress(rows * 2), "c.json": b'[\n {\n"seq": "AC"}]'}
    others = {"info.json": b'{\n"seq": 1}', "list.json": b'[{"file": "seq"}]', "types.json": b'{"seq": {}}'}
    for name, content in (tables | others | {"d.fa": b""}).items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "z.json").symlink_to("nowhere")
    files, skipped = ([Path(path).name for path in paths] for paths in find_inputs([tmp_path], "seq"))
    assert (files, skipped) == ([*tables, "d.fa"], [*others, "z.json"])
    assert find_inputs([tmp_path])[0] == [str(tmp_path / "d.fa")]
    (tmp_path / "b.json.gz").write_bytes(gzip.compress(rows)[:-9])
    with pytest.raises(ValueError, match=r"b\.json\.gz"):
        find_inputs([tmp_path], "seq")


def test_no_break_spaces_leave_a_sequence_and_stay_in_a_name(tmp_path):
    path = tmp_path / "pasted.fa"
    path.write_text(">a\xa0b µ\nAC\xa0GT\nTTGA\xa0\nC\n", encoding="utf-8")
    assert list(read_sequences(path)) == [("a\xa0b µ", b"ACGTTTGAC")]
    assert list(Windows(path, 3)) == [b"ACG", b"TTT", b"GAC"]


@pytest.mark.parametrize("title", [b"", b"#8\t1\n", b"#A3M#\n#8,5\t1,1\n"])
@pytest.mark.parametrize("between", [b"", b"\0"])
@pytest.mark.parametrize("last", [b"", b"\0", b"\n\0", b"\n\0\n"])
def test_a3m_is_read_with_its_insertions(saved, chunk_bytes, title, between, last):
    path = saved(title + b">101\nMKTAYIAK\n" + between + b">hit\nMK-AyyYIAK" + last)
    assert list(read_sequences(path)) == [("101", b"MKTAYIAK"), ("hit", b"MK-AyyYIAK")]


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b">a\nMKV\nMKV\n>b\nERROR: not found\n>c\nMKV\n", 5),
        (b">a\n" + b"MKV" * 9 + b"\n>b\nNA\n", 4),
        (b"MKV\nN/A\n", 2),
        (b"MKV\nSequence unavailable\n", 2),
        (b"Promoters\nACGT\nGGCA\n", 1),
        (b"MY PROMOTERS\n\nACGT\nGGCA\n", 1),
        (b"mutated_sequence\nMKV\nMKA\n", 1),
        (b"The file was moved to another server.\n", 1),
        (b"ACTB MKVLAAGG\nGAPDH MKVLAG\n", 1),
        (b"SEQUENCE\nMKV\n", 1),
        (b"CCO ethanol\n", 1),
        (b"ACGT\n" * 50 + b"TOTAL: 50\n", 51),
        (b"ACGT\n" * 50 + b"End\n", 51),
        (b"ACGT\n" * 50 + b"Second batch\n" + b"ACGT\n" * 50, 51),
    ],
)
def test_words_for_people_are_refused_with_their_line(saved, content, line):
    with pytest.raises(ValueError, match=f"line {line}: .* is words"):
        list(read_sequences(saved(content)))


def test_rare_codes_in_lower_case_are_no_title_or_footer(saved):
    lines = [b"acgrytgca", b"acgt", b"ACGT", b"mkvl" * 9]
    assert [text for _, text in read_sequences(saved(b"\n".join(lines)))] == lines


def test_biomarts_placeholders_are_left_out(saved, chunk_bytes):
    missing = b">x\nSequence unavailable\n>y\nNo UTR is annotated for this transcript\n"
    path = saved(missing + b">a\nMKV\n" + missing + b">b\nGG\n>dipeptide\nNA\n" + missing)
    assert list(read_sequences(path)) == [("a", b"MKV"), ("b", b"GG"), ("dipeptide", b"NA")]


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress, gzip.compress])
def test_every_stream_of_a_file_is_read_or_it_is_refused(saved, compress):
    first, second = compress(b">a\nAC\n"), compress(b">b\nGT\n")
    for padding in (b"", bytes(4), bytes(200_000)):
        path = saved(first + padding + second + padding)
        assert list(read_sequences(path)) == [("a", b"AC"), ("b", b"GT")]
    for later in (second[:-3], b"?" + second[1:], second[:20] + bytes([second[20] ^ 4]) + second[21:]):
        with pytest.raises(ValueError, match=r"damaged|truncated"):
            list(read_sequences(saved(first + later)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "line",
    [
        "mktayiak",
        "M K T A Y",
        "acg cgt gta",
        "NO",
        "SEQVENCE",
        "1. e4 e5 2. Nf3 Nc6 1-0",
        "CC(=O)Oc1ccccc1C(=O)O",
        "<|endoftext|>MKV",
        "MKV|AKL",
        "|D__BACTERIA;P__BACILLOTA|ACGT",
    ],
)
def test_unusual_sequences_are_neither_tables_nor_words(saved, line):
    assert [text for _, text in read_sequences(saved(f"{line}\n".encode() * 3))] == [line.encode()] * 3
