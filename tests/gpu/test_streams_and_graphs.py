"""Waits, side streams, pinned memory and CUDA graphs."""

import gc

import pytest
import torch
from support import specimens
from support.cases import assert_same, fixed

from gpu import encoding_checks as checks
from gputok import Tokenizer, to_bytes
from gputok.tokenizer import compiled_of

pytestmark = pytest.mark.filterwarnings("ignore:.*will not warn again")
NATIVE = specimens.every_kind("native")
# Tokenizers that need the host for some texts.
WAITING = {
    "strict": lambda: Tokenizer.from_pretrained("dna", strict=True),
    "host rules": lambda: Tokenizer(compiled_of(NATIVE["host rules"]).source, "auto"),
}


@pytest.fixture(params=["dna on triton", "dna on torch", "6-mers on triton", "bpe on triton"])
def pair(request):
    """A tokenizer for the GPU, and its twin for the CPU."""
    name, backend = request.param.split(" on ")
    return Tokenizer(compiled_of(NATIVE[name]).source, backend), NATIVE[name]


@pytest.mark.parametrize("width", [100, 2100])
def test_no_call_waits_more_than_the_manual_says(pair, width):
    checks.check_waits(pair[0], checks.awkward_texts(pair[1], 2, width, seed=0))


@pytest.mark.parametrize("width", [100, 2100])
def test_a_graph_replays_on_new_texts(pair, width):
    checks.check_graph(*pair, 2, width)


def test_a_busy_side_stream(pair):
    checks.check_busy_side_stream(*pair, 50)


def on_gpu(texts):
    return [tensor.cuda() for tensor in to_bytes(texts)]


def captured(tok, data, lengths, **options):
    tok.encode_bytes(data, lengths, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, tok.encode_bytes(data, lengths, **options)


def test_a_graph_outlives_its_tokenizer():
    data, lengths = on_gpu(["ACGT", "AC"])
    graph, batch = captured(Tokenizer.from_alphabet("TGCAN"), data, lengths, **fixed(8))
    gc.collect()
    data.copy_(to_bytes(["TTGN", "GG"])[0])
    graph.replay()
    assert_same(batch, Tokenizer.from_alphabet("TGCAN")(["TTGN", "GG"], **fixed(8)), "a replay")


@pytest.mark.parametrize(("kind", "options"), [*((kind, fixed(8)) for kind in WAITING), ("plain", {})])
def test_a_call_that_must_wait_refuses_capture(kind, options):
    tok = WAITING[kind]() if kind in WAITING else Tokenizer.from_pretrained("dna")
    with pytest.raises(RuntimeError, match="has to wait for the GPU"):
        captured(tok, *on_gpu(["ACGT"]), **options)


def test_text_on_the_host_refuses_capture():
    tok = Tokenizer.from_pretrained("dna")
    tok(["ACGT"], device="cuda", **fixed(8))
    with pytest.raises(RuntimeError, match="host"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        tok(["ACGT"], device="cuda", **fixed(8))


@pytest.mark.parametrize("kind", ["plain", *WAITING])
def test_reduce_overhead_captures_only_calls_that_never_wait(kind):
    tok = WAITING[kind]() if kind in WAITING else Tokenizer.from_pretrained("dna")
    checks.check_compiled(tok, Tokenizer(compiled_of(tok).source, "native"))


def test_offsets_that_need_a_look_at_the_ids_run_outside_the_graph():
    trimming = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    tok = specimens.load(specimens.prot_t5_like() | {"post_processor": trimming}, pad_token="[PAD]")
    options = fixed(4) | {"return_offsets_mapping": True}
    with pytest.raises(RuntimeError, match="has to wait for the GPU"):
        captured(tok, *on_gpu(["M K"]), **options)
    torch.compiler.reset()
    encode = torch.compile(lambda *spans: tok.encode_bytes(*spans, **options), mode="reduce-overhead")
    for _ in range(3):
        assert_same(encode(*on_gpu(["M K"])), tok(["M K"], **options), "torch.compile")


# Rows that take one launch, two, and the general kernels.
@pytest.mark.parametrize("repeats", [1, 9, 257])
def test_caduceus_is_captured_and_keeps_its_ids_on_ascii(repeats):
    tok = Tokenizer.from_pretrained("caduceus")
    data, lengths = on_gpu(["A" * 128 * repeats])
    graph, batch = captured(tok, data, lengths, **fixed(128 * repeats + 2))
    data.copy_(torch.arange(128, dtype=torch.uint8).repeat(1, repeats))
    graph.replay()
    vocab = tok.get_vocab()
    expected = [vocab.get(chr(byte).upper(), tok.unk_token_id) for byte in range(128)] * repeats
    assert batch.input_ids[batch.attention_mask == 1].tolist() == [*expected, tok.sep_token_id]
