"""Random definitions, texts and options against `tokenizers`, on every route."""

import pytest
from hypothesis import given, note, reject, settings
from hypothesis import strategies as st
from support import refusals
from support import strategies as s
from support.kit import EFFORT, NATIVE, document_of, reference_batch, reference_of

import gputok
from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
EVERYTHING = dict.fromkeys(
    ["return_token_type_ids", "return_special_tokens_mask", "return_offsets_mapping"], True
)
EXTRA_OUTPUTS = {
    "return_token_type_ids": "token_type_ids",
    "return_special_tokens_mask": "special_tokens_mask",
    "return_offsets_mapping": "offset_mapping",
    "return_overflowing_tokens": "overflow_to_sample_mapping",
}


def offsets_are_comparable(document):
    """The reference shifts offsets after a character that BPE drops; gputok gives the true ones."""
    return document["model"].get("unk_token", "") is not None


def outputs_asked_for(options):
    extras = {name for option, name in EXTRA_OUTPUTS.items() if options.get(option)}
    return {"input_ids", "attention_mask"} | extras


def check_batch(route, tok, core, document, data):
    texts = data.draw(st.lists(s.texts, min_size=1, max_size=4), label="texts")
    pairs = None
    if data.draw(s.rarely):
        # The reference builds every pair of overflow windows.
        texts, pairs = [text[:20] for text in texts], [data.draw(s.texts)[:20] for _ in texts]
    options = data.draw(s.options(core, bool(pairs)), label="options")
    try:
        expected = reference_batch(core, texts, pairs, options, tok.pad_token_id)
    except BaseException as error:
        # `tokenizers` raises the bare class, or a panic, which no module exports.
        if type(error).__name__ == "PanicException":
            reject()
        if "Truncation error" not in str(error):
            raise
        with pytest.raises(ValueError, match="too long"):
            tok(texts, pairs, device=route.device, **options)
        return
    if data.draw(s.flags):
        options |= EVERYTHING
        if "stride" in options and compiled_of(tok).definition.post_processor.single.text_types[0]:
            with pytest.raises(ValueError, match="type id"):
                tok(texts, **options)
            return
    got = tok(texts, pairs, device=route.device, **options)
    assert set(got) == outputs_asked_for(options)
    for name in outputs_asked_for(options):
        if name != "offset_mapping" or offsets_are_comparable(document):
            assert got[name].tolist() == expected[name], (name, texts, pairs, options)
    if not pairs:
        got = tok.encode_bytes(*route.as_tensors(texts), **options)
        assert got.input_ids.tolist() == expected["input_ids"]
        assert got.attention_mask.tolist() == expected["attention_mask"]
    skips = data.draw(s.flags)
    assert tok.batch_decode(expected["input_ids"], skips) == core.decode_batch(expected["input_ids"], skips)


def search(route, joins):
    examples = (15 if joins else 25) if route.is_interpreted else 250 if route == NATIVE else 80

    @settings(max_examples=int(examples * EFFORT))
    @given(s.definitions(joins), st.data())
    def compare(core, data):
        document = document_of(core)
        note(core.to_str())
        try:
            tok = route.load(document)
        except gputok.UnsupportedTokenizerError as error:
            if not refusals.is_justified(document, error):
                raise
            reject()
        for _ in range(1 if route.is_interpreted else 3):
            check_batch(route, tok, reference_of(document), document, data)

    compare()


def test_vocabularies_of_characters(route):
    search(route, joins=False)


def test_vocabularies_that_join(joining_route):
    search(joining_route, joins=True)
