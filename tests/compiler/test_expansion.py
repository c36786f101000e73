"""Characters that give one more id than they have bytes, which scan holds in an entry's spare slot."""

import pytest
import torch
from support import specimens
from support.kit import reference_of

from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
CADUCEUS = {base: 7 + number for number, base in enumerate("ACGTN")}


def replacing(**contents):
    steps = [{"type": "Replace", "pattern": {"String": old}, "content": new} for old, new in contents.items()]
    normalizer = {"type": "Sequence", "normalizers": steps}
    return specimens.document({"type": "BPE", "merges": []}, [*"ACGT"], normalizer=normalizer)


def test_caduceus_needs_no_wait_at_a_fixed_width(route):
    tok = route.load("caduceus")
    encoder = compiled_of(tok).encoder
    options = {"padding": "max_length", "truncation": True, "max_length": 12, "padding_side": "right"}
    device = torch.zeros(0, device=route.device).device
    assert not encoder.may_wait(device, False, encoder.request(options, False))
    texts = ["\u0390a\u03b0", "\u0390" * 5, "acgtn", "ßẗ\u0390"]
    rows = [[*[CADUCEUS.get(letter, 6) for letter in text.upper()][:11], 1] for text in texts]
    expected = [row + [4] * (12 - len(row)) for row in rows]
    assert tok.encode_bytes(*route.as_tensors(texts), **options).input_ids.tolist() == expected
    assert tok(texts, device=route.device, **options).input_ids.tolist() == expected


@pytest.mark.parametrize(("content", "needs_host"), [("ACG", False), ("ACGT", True)])
def test_ids_and_offsets_of_long_texts(route, content, needs_host):
    document = replacing(é=content, 한="TGCA")
    tok = route.load(document)
    assert ("host" in repr(tok)) == needs_host
    texts = ["é" * 2500, "A" + "한é" * 900, "", "한"]
    got = tok(texts, packed=True, return_offsets_mapping=True, device=route.device)
    expected = reference_of(document).encode_batch(texts)
    assert got.input_ids[0].tolist() == [id for row in expected for id in row.ids]
    assert got.offset_mapping[0].tolist() == [list(span) for row in expected for span in row.offsets]
