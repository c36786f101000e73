import pytest
import torch

import gputok
from gputok import one_hot, reverse_complement


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("NRG", "CYN"),
        ("acgR", "Ycgt"),
        ("At-u*", "*a-aT"),
        ("AAGGCUUA", "UAAGCCUU"),
        ("aaGu", "aCuu"),
        ("", ""),
    ],
)
def test_reverse_complement(text, other):
    assert reverse_complement(text) == other
    assert reverse_complement(text.encode()) == other.encode()
    assert bytes(reverse_complement(torch.tensor(list(text.encode()), dtype=torch.uint8))) == other.encode()


def test_all_iupac_codes_agree_with_biopython():
    from Bio.Seq import Seq

    codes = "ACGTUMRWSYKVHDBN" + "acgtumrwsykvhdbn"
    assert reverse_complement(codes) == str(Seq(codes).reverse_complement())


def test_padding_stays_on_the_right():
    data, lengths = gputok.to_bytes(["AACg", "R", ""])
    expected, _ = gputok.to_bytes(["cGTT", "Y", ""])
    assert torch.equal(reverse_complement(data, lengths), expected)
    assert torch.equal(reverse_complement(data), expected)
    assert bytes(reverse_complement(data, torch.tensor([2, 1, 0]))[0]) == b"TTCg"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [(["AAU", "AG", ""], ["AUU", "CU", ""]), (["AAU", "AG", "AAT"], ["AUU", "CT", "ATT"]), (["AG"], ["CT"])],
)
def test_a_row_with_neither_t_nor_u_goes_by_its_batch(rows, expected):
    assert torch.equal(reverse_complement(*gputok.to_bytes(rows)), gputok.to_bytes(expected)[0])


def test_padding_does_not_make_a_row_dna():
    data, _ = gputok.to_bytes(["AUTT", "TTTT", "AGTT"])
    assert list(map(bytes, reverse_complement(data, torch.tensor([2, 0, 2])))) == [b"AUTT", b"TTTT", b"CUTT"]


def test_one_hot():
    a, c, g, t, none = *torch.eye(4).tolist(), [0, 0, 0, 0]
    expected = torch.tensor([[a, c, g, t, none], [t, none, a, none, none]])
    assert torch.equal(one_hot(["ACGTN", "uRa"]), expected)
    assert torch.equal(one_hot("ACGTN"), expected[:1])
    data, _ = gputok.to_bytes(["ACGTN", "uRaAA"])
    encoded = one_hot(data, torch.tensor([5, 3]), channels_first=True, dtype=torch.int8)
    assert encoded.dtype == torch.int8 and encoded.is_contiguous()
    assert encoded.tolist() == expected.transpose(1, 2).tolist()


@pytest.mark.parametrize("function", [one_hot, reverse_complement])
def test_ids_and_wrong_lengths_are_refused(function):
    with pytest.raises(TypeError, match="Token ids"):
        function(torch.tensor([[5, 6]]))
    for lengths in ([3], [1, 1]):
        with pytest.raises(ValueError, match="lengths"):
            function(torch.zeros(1, 2, dtype=torch.uint8), torch.tensor(lengths))
