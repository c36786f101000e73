"""What users hold in Biopython, pandas and Arrow is read by position, or refused."""

import pyarrow as pa
import pytest
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord

import gputok

pd = pytest.importorskip("pandas")
TEXTS = ["ACGT", "GG", "TAC"]
DNA = gputok.Tokenizer.from_pretrained("dna")
READERS = {
    "call": lambda texts: DNA(texts).input_ids.tolist(),
    "pairs": lambda texts: DNA(texts, texts).input_ids.tolist(),
    "encode": DNA.encode,
    "one_hot": lambda texts: gputok.one_hot(texts).tolist(),
    "to_hf": lambda texts: DNA.to_hf()(texts)["input_ids"],
    "to_hf pairs": lambda texts: DNA.to_hf()(texts, texts)["input_ids"],
}
COLUMNS = {
    "Seqs": [Seq(text) for text in TEXTS],
    "mixed": [TEXTS[0], MutableSeq(TEXTS[1]), SeqRecord(Seq(TEXTS[2]))],
    "Series": pd.Series(TEXTS, index=[2, 0, 1]),
    "categories": pd.Series(TEXTS, dtype="category"),
    "array": pa.array(TEXTS),
    "chunks": pa.chunked_array([TEXTS[:1], TEXTS[1:]], pa.large_string()),
}


@pytest.fixture(params=READERS)
def read(request):
    return READERS[request.param]


@pytest.mark.parametrize(
    "one", [Seq("ACGT"), MutableSeq("ACGT"), SeqRecord(Seq("ACGT"))], ids=lambda value: type(value).__name__
)
def test_a_seq_is_one_text(read, one):
    assert read(one) == read("ACGT")


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_is_read_by_position(read, name):
    assert read(COLUMNS[name]) == read(TEXTS)


@pytest.mark.parametrize(
    "table", [pd.DataFrame({"tag": TEXTS}), pa.table({"tag": TEXTS})], ids=lambda value: type(value).__name__
)
def test_a_whole_table_is_refused(read, table):
    with pytest.raises(TypeError, match="pass one column"):
        read(table)


@pytest.mark.parametrize(
    "column", [pd.Series(["A", None]), pa.array(["A", None])], ids=lambda value: type(value).__name__
)
def test_a_gap_is_named(column):
    with pytest.raises(TypeError, match=r"text\[1\]"):
        DNA(column)


def test_every_route_reads_a_seq(route):
    assert route.ids(route.load("dna"), [Seq("AC"), "G"]) == [[2, 5, 6, 3], [2, 7, 3]]
