"""A table as people save it gives the clean table's samples, or a message that names the cause."""

import codecs
import gzip
import json
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from Bio.Seq import Seq
from pyarrow import feather, parquet

from gputok.data import Table

CLEAN = "id,sequence,label,rate\na b,ACGT,1,0.5\nc,GG,0,2\né,TTA,1,-1e-3\n"
ROWS = [
    {"id": "a b", "sequence": "ACGT", "label": 1, "rate": 0.5},
    {"id": "c", "sequence": "GG", "label": 0, "rate": 2.0},
    {"id": "é", "sequence": "TTA", "label": 1, "rate": -0.001},
]
SAMPLES = [
    {"sequence": row["sequence"].encode(), "id": row["id"], "labels": row["label"], "rate": row["rate"]}
    for row in ROWS
]
HEADING, _, BODY = CLEAN.partition("\n")
SAVED = {
    "clean": CLEAN,
    **{f"separated by {mark!r}": CLEAN.replace(",", mark) for mark in ("\t", ";", "|", ", ", " ; ")},
    "spaces": CLEAN.replace("a b", '"a b"').replace(",", "  "),
    "capitals": CLEAN.replace("sequence,label", "SEQ,Labels"),
    "byte-order mark": codecs.BOM_UTF8 + CLEAN.encode(),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n \n"),
    "title": "Promoters, with their sequence\n\n" + CLEAN,
    "padded title": "Table S1,,,\n,,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "comments": f"# sequence,label\n{HEADING}\n# a note\n{BODY}",
    "commented heading": f"#{CLEAN}",
    "repeated heading": CLEAN.replace("\nc,", f"\n{HEADING}\nc,"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "pandas' index": pd.DataFrame(ROWS).to_csv(),
    "R's quotes": pd.DataFrame(ROWS).to_csv(quoting=2),
    "one quoted cell": CLEAN.replace("GG", '"GG\n"'),
    "gzip": gzip.compress(CLEAN.encode()),
    "JSON lines": "".join(f"{json.dumps(row)}\n\n" for row in ROWS),
}


def typed(samples):
    return [[(name, value, type(value)) for name, value in sample.items()] for sample in samples]


@pytest.mark.parametrize("form", SAVED)
def test_every_form_reads_like_the_clean_file(saved, chunk_bytes, form):
    content = SAVED[form]
    assert typed(Table(saved(content.encode() if isinstance(content, str) else content))) == typed(SAMPLES)


def test_parquet_arrow_and_data_frames_are_read_by_position(tmp_path):
    frame = pd.DataFrame(ROWS, index=[7, 0, 3])
    table = pa.Table.from_pandas(frame)
    parquet.write_table(table, tmp_path / "p", row_group_size=2)
    feather.write_feather(table, tmp_path / "f")
    sources = [
        frame,
        table,
        tmp_path / "p",
        tmp_path / "f",
        frame.astype({"id": "category", "label": "Int8"}),
    ]
    sources.append(frame.assign(sequence=pd.Series(map(Seq, frame.sequence), frame.index, object)))
    for source in sources:
        assert typed(Table(source)) == typed(SAMPLES)


@pytest.mark.parametrize("odd", ["", ",,", "# note", "SEQUENCE,id,label", 'GG,"two\nlines",0', " GG , 7 , 0"])
def test_an_odd_row_deep_in_a_file_keeps_rows_and_lines(write, odd):
    content = "sequence,id,label\n" + "AC,x,1\n" * 100 + f"{odd}\n" + "AC,x,1\n" * 100
    extra = [b"GG"] if "GG" in odd else []
    assert [sample["sequence"] for sample in Table(write("a", content))] == [b"AC"] * 100 + extra + [
        b"AC"
    ] * 100
    with pytest.raises(ValueError, match=f"line {content.count(chr(10)) + 1}: the label"):
        Table(write("a", content + "AC,x,\n"))


def test_a_row_that_was_commented_out_is_mentioned(write):
    with pytest.warns(UserWarning, match="line 3 starts with #"):
        assert len(Table(write("a.csv", "id,sequence\na,AC\n#b,GG\n"))) == 2
    with warnings.catch_warnings(action="error"):
        assert Table(write("b.csv", "id,sequence\n#1,AC\n#2,GG\n"))[1]["id"] == "#2"


def test_columns_are_picked_renamed_and_numbered(write):
    path = write("a.csv", "mutant,Mutated,DMS_score\nM1A,AKV,0.25\n")
    assert Table(path, sequence="mutated")[0] == {"sequence": b"AKV", "mutant": "M1A", "DMS_score": 0.25}
    assert Table(path, sequence="Mutated", columns=[])[0] == {"sequence": b"AKV"}
    assert Table(path, sequence="mutated", columns={"dms_score": "labels"})[0] == {
        "sequence": b"AKV",
        "labels": 0.25,
    }
    path = write("b.tsv", "a\tACGT\t1\nb\tGG\t0\n")
    assert list(Table(path, sequence=1)) == [{"sequence": b"ACGT"}, {"sequence": b"GG"}]
    assert Table(path, sequence=1, columns=[0, 2])[1] == {"sequence": b"GG", 0: "b", 2: 0}


def test_a_column_cannot_replace_the_sequence(write):
    path = write("a.csv", "sequence,protein\nATG,M\n")
    with pytest.warns(UserWarning, match="'sequence' would be a second field.*left out"):
        assert list(Table(path, sequence="protein")) == [{"sequence": b"M"}]
    with pytest.raises(ValueError, match="second field"):
        Table(path, sequence="protein", columns=["sequence"])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "12"], ["007", "12"]),
        (["1" * 20, "2"], ["1" * 20, "2"]),
        (["1", "NA"], [1.0, np.nan]),
        (["NA", "None"], ["NA", "None"]),
        (["TRUE", "false"], [True, False]),
        (["=1+1", "1,5"], ["=1+1", "1,5"]),
    ],
)
def test_a_column_has_one_type_and_text_stays_text(write, cells, values):
    table = Table(write("a", "seq\tx\n" + "".join(f"AC\t{cell}\n" for cell in cells)))
    assert repr([sample["x"] for sample in table]) == repr(values)


def test_labels_of_other_kinds(write):
    assert typed(Table(write("a", "seq,label\nAC,True\n"))) == typed([{"sequence": b"AC", "labels": 1}])
    assert Table(write("a", "seq,label\nAC,enhancer\n"))[0]["labels"] == "enhancer"
    assert Table(pa.table({"seq": ["AC"], "labels": [[0.5, 1.0]]}))[0]["labels"] == [0.5, 1.0]


def test_a_sequence_may_be_longer_than_the_csv_module_expects(write):
    assert len(Table(write("a", f'seq,id\n"{"A" * 200_000}",x\n'))[0]["sequence"]) == 200_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADING, "no rows"),
        ("ACGT,1\nGG,0\n", "no column called.*its number"),
        ("dna,label\nACGT,1\n", r"no column called.*\['dna', 'label'\]"),
        ("sequence\nACGT,1\n", "line 2: this row has 2 cells"),
        ("sequence\nlacZ\tACGT\n", "line 2: this row has 2 cells"),
        ("seq,seq\nA,C\n", "2 columns called 'seq'"),
        ("seq,label,labels\nA,1,0\n", "second field 'labels'"),
        (">a\nACGT\n", "FASTA.*Records"),
        (CLEAN.replace("GG", ""), "line 3: the sequence in column 'sequence' is missing"),
        (CLEAN.replace("GG", "NaN"), "line 3: the sequence .* is missing"),
        (CLEAN.replace("GG", "#NAME?"), "line 3: .*not a sequence"),
        (CLEAN + "Total,3,2,2.5\n", "line 5: .*'3', which is not a sequence"),
        (CLEAN.replace(",0,", ",,"), "line 3: the label in column 'label' is missing"),
        (CLEAN.replace(",0,", ",?,"), "line 3: the label '\\?' .* among numbers"),
        ("seq;label\nAC;0,5\nGG;1,25\n", "line 2: the label '0,5'.*decimal point"),
        ('seq,label\nAC,"1,200.5"\n', "line 2: the label '1,200.5'.*thousands"),
        ("seq,label\nAC,5%\n", "line 2: the label '5%'"),
        (CLEAN.replace("0.5", "0,5"), "line 2: this row has 5 cells"),
        (CLEAN[:-9], "line 4: this row has 2 cells"),
        (CLEAN.replace("GG", '"GG'), "line 3: a quotation mark"),
        ("z,AAA,1,1\n" + CLEAN, "line 1: .*above the heading"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04\x14\0\0\0", "office document.*CSV"),
        (b"PAR1 cut short", "Parquet"),
        ('{"seq": "AC"}\n{"seq": null}\n', "line 2: the sequence .* is missing"),
        ('{"seq": "AC"}\n{"seq": ["A"]}\n', "line 2: .*not a sequence"),
        ('[\n{"seq": "AC"}\n]\n', "line 1: JSON lines have"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "binary",
)
def test_bad_tables_are_refused(write, content, message):
    with pytest.raises(ValueError, match=rf"bad\.csv.*{message}"):
        Table(write("bad.csv", content))


@pytest.mark.parametrize(
    ("line", "words"), [(2, "bases"), (30, "Sequence unavailable"), (40, "NA"), (62, "Total")]
)
def test_words_among_the_sequences_get_a_warning(write, line, words):
    lines = ["seq,label", *["MKV,1"] * 60]
    lines.insert(line - 1, f"{words},1")
    with pytest.warns(UserWarning, match=f"line {line}: the sequence reads '{words}'"):
        Table(write("a", "\n".join(lines)))


def test_a_row_is_not_taken_for_a_heading(write):
    assert [sample["sequence"] for sample in Table(write("a", "seq\nSEP\nSEQ\n"))] == [b"SEP", b"SEQ"]
    assert len(Table(write("a", "lacZ,acGT\nP53,GG\n"), sequence=1)) == 2


def test_a_heading_is_not_taken_for_a_row(write):
    with pytest.raises(ValueError, match=r"line 1: 'dna' looks like part of a heading"):
        Table(write("a", "dna,y\nACGT,1\nGG,0\n"), sequence=0)


def test_gaps_in_a_data_frame_name_their_position():
    frame = pd.DataFrame(ROWS, index=[2, 0, 1])
    with pytest.raises(ValueError, match=r"the DataFrame, row 1: the sequence .* is missing"):
        Table(frame.assign(sequence=["A", None, "C"]))
    with pytest.raises(ValueError, match=r"the DataFrame, row 2: the label .* is missing"):
        Table(frame.assign(label=[1, 0, None]))
    with pytest.raises(TypeError, match="not the list"):
        Table(ROWS)
