import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import torch
from huggingface_hub import constants, try_to_load_from_cache
from loading.kit import bare, esm_folder, letters_file
from transformers import AutoModelForMaskedLM, AutoTokenizer

from gputok import Tokenizer

ESM2 = "facebook/esm2_t6_8M_UR50D"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    return tmp_path


def test_cached_revisions_load_offline(cache):
    repository = cache / "models--lab--model"
    (repository / "refs").mkdir(parents=True)
    for revision, commit, make in [("main", "a" * 40, esm_folder), ("v1", "b" * 40, letters_file)]:
        (repository / "refs" / revision).write_text(commit)
        make(repository / "snapshots" / commit)
    assert bare(Tokenizer.from_pretrained("lab/model"), "C") == [23]
    assert bare(Tokenizer.from_pretrained("lab/model", revision="v1"), "C") == [6]


def test_a_name_that_is_not_cached_names_the_cause_and_the_nearest_preset(cache):
    with pytest.raises(OSError, match=r"'esm-2' is not a file.*offline mode.*Did you mean 'esm2'"):
        Tokenizer.from_pretrained("esm-2")


@pytest.mark.parametrize(
    ("status", "code", "error", "message"),
    [
        (404, "RepoNotFound", FileNotFoundError, "no such repository"),
        (404, "RevisionNotFound", FileNotFoundError, "no revision 'v9'"),
        (403, "GatedRepo", PermissionError, "is gated"),
        (403, "", OSError, "could not be fetched from the Hub .*403"),
    ],
)
def test_the_answer_of_the_hub_is_explained(status, code, error, message, cache, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        try:
            with pytest.raises(error, match=message):
                Tokenizer.from_pretrained("lab/model", revision="v9")
        finally:
            server.shutdown()


@pytest.mark.skipif(
    not all(
        isinstance(try_to_load_from_cache(ESM2, name), str) for name in ("model.safetensors", "vocab.txt")
    ),
    reason=f"run `hf download {ESM2}` first",
)
def test_esm2_predicts_the_same_masked_residue():
    ubiquitin = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
    texts = [f"{ubiquitin[:at]}<mask>{ubiquitin[at + 1 : end]}" for at, end in [(0, 76), (46, 60), (74, 76)]]
    model = AutoModelForMaskedLM.from_pretrained(ESM2).eval()
    theirs = AutoTokenizer.from_pretrained(ESM2)(texts, padding=True, return_tensors="pt")

    @torch.no_grad()
    def masked_logits(batch):
        return model(**batch).logits[batch["input_ids"] == model.config.mask_token_id]

    expected = masked_logits(theirs)
    for tok in (Tokenizer.from_pretrained(ESM2), Tokenizer.from_pretrained("esm2")):
        logits = masked_logits(tok(texts))
        assert torch.equal(logits, expected)
        assert tok.convert_ids_to_tokens(logits[0].argmax()) == "M"
