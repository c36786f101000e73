"""Classes that models bring as their own code. Each stand-in here states the rule of the published class."""

import re
from itertools import product
from types import SimpleNamespace

import pytest
import transformers
from loading.kit import ESM_ENTRIES, ids, texts_for, write

from gputok import AutoTokenizer, Tokenizer, UnknownCharacterError, UnsupportedTokenizerError

MULTIMOLECULE_START = ["<pad>", "<cls>", "<eos>", "<unk>", "<mask>", "<null>"]


class ListedTokenizer(transformers.PreTrainedTokenizer):
    model_input_names = ("input_ids", "attention_mask")

    def __init__(self, entries, unknown, **options):
        self.numbers, self.unknown = {entry: at for at, entry in enumerate(entries)}, unknown
        super().__init__(**options)

    @property
    def vocab_size(self):
        return len(self.numbers)

    def get_vocab(self):
        return dict(self.numbers)

    def _convert_token_to_id(self, token):
        return self.numbers.get(token, self.numbers[self.unknown])

    def build_inputs_with_special_tokens(self, first, second=None):
        end = [self.eos_token_id]
        return [self.bos_token_id, *first, *end, *([] if second is None else second + end)]

    def save_vocabulary(self, folder, filename_prefix=None):
        return (str(write(self.folder, vocab=list(self.numbers)) / "vocab.txt"),)

    def saved_in(self, folder):
        self.folder = folder
        self.save_pretrained(folder)
        return folder


def multimolecule(name, letters, swap=None, **options):
    """`swap` is the option that reads one base as another, and those bases."""
    options = (
        {"do_upper_case": True} | ({"nmers": 1, "codon": False, swap[0]: True} if swap else {}) | options
    )
    size = options.get("nmers", 1)

    def cut(self, text):
        text = text.upper() if options["do_upper_case"] else text
        text = text.replace(*swap[1]) if swap and options[swap[0]] else text
        if options.get("codon") and len(text) % 3:
            raise ValueError("not whole codons")
        return [
            text[at : at + size] for at in range(0, len(text) - size + 1, 3 if options.get("codon") else 1)
        ]

    roles = {f"{word}_token": f"<{word}>" for word in ("pad", "cls", "eos", "unk", "mask")}
    roles |= {"bos_token": "<cls>", "sep_token": "<eos>", "additional_special_tokens": ["<null>"]}
    entries = [*MULTIMOLECULE_START, *map("".join, product(letters, repeat=size))]
    return type(name, (ListedTokenizer,), {"_tokenize": cut, **options})(entries, "<unk>", **roles, **options)


def rna(**options):
    return multimolecule("RnaTokenizer", "ACGUN", ("replace_T_with_U", "TU"), **options)


@pytest.mark.parametrize(
    "make",
    [
        rna,
        lambda: rna(nmers=3),
        lambda: rna(do_upper_case=False, replace_T_with_U=False),
        lambda: multimolecule("DnaTokenizer", "ACGTNS", ("replace_U_with_T", "UT")),
        lambda: multimolecule("ProteinTokenizer", "ACDEFGHIKLMNPQRSTVWYX*-"),
    ],
)
def test_multimolecule(make, tmp_path):
    reference = make()
    texts = [*texts_for(reference.get_vocab(), count=100), "ßﬅı"]
    for tok in (Tokenizer.from_hf(reference), Tokenizer.from_pretrained(reference.saved_in(tmp_path))):
        assert ids(tok, texts) == reference(texts)["input_ids"]
        assert ids(tok, texts, texts[::-1]) == reference(texts, texts[::-1])["input_ids"]
        assert (tok.vocab_size, tok.all_special_ids) == (reference.vocab_size, reference.all_special_ids)


def test_multimolecule_s_codons_have_to_be_whole(tmp_path):
    reference = rna(nmers=3, codon=True)
    texts = ["ATGgcc<mask>UAA", "AXG", ""]
    for tok in (Tokenizer.from_hf(reference), Tokenizer.from_pretrained(reference.saved_in(tmp_path))):
        assert ids(tok, texts) == reference(texts)["input_ids"]
        with pytest.raises(ValueError, match="multiple of 3"):
            tok(["ATG", "ATGG"])


def test_generator(tmp_path):
    words = "oov s /s pad mask bog eog bok eok + - cds pseudo tRNA rRNA ncRNA miscRNA"
    words += " mam vrt inv pln fng prt arc bct mit plt plm vir sp0 sp1 sp2"
    markers = [f"<{word}>" for word in words.split()]

    class DNAKmerTokenizer(ListedTokenizer):
        def _tokenize(self, text):
            return re.findall("|".join([*map(re.escape, markers), "[A-Z]{1,3}", "."]), text, re.DOTALL)

    entries = [*markers, *map("".join, product("ATCG", repeat=3))]
    reference = DNAKmerTokenizer(entries, "<oov>", bos_token="<s>", eos_token="</s>", k=3)
    texts = texts_for(entries, count=200)
    for tok in (Tokenizer.from_hf(reference), Tokenizer.from_pretrained(reference.saved_in(tmp_path))):
        assert ids(tok, texts, texts[::-1]) == reference(texts, texts[::-1])["input_ids"]
    # The published folder has no vocabulary, so the model's size of it has to fit.
    (tmp_path / "vocab.txt").unlink()
    tok = AutoTokenizer.from_pretrained(write(tmp_path, config={"vocab_size": 96}), trust_remote_code=True)
    assert tok.decode(tok.encode("ATGNNNCC<cds>")) == "<s>ATG<oov><oov><cds></s>"


@pytest.mark.parametrize("append_eos", [False, True])
def test_fair_esm(append_eos):
    def encode(text):
        return [ESM_ENTRIES.index(piece) for piece in re.findall(r"<\w+>|\S", text)]

    alphabet = SimpleNamespace(all_toks=ESM_ENTRIES, prepend_bos=True, append_eos=append_eos, encode=encode)
    tok = Tokenizer.from_hf(alphabet)
    assert tok(["MK <mask>V", "M"]).input_ids.tolist() == [
        [0, 20, 15, 32, 7, *[2] * append_eos],
        [0, 20, *[2] * append_eos, 1, 1, 1],
    ]
    with pytest.raises(UnknownCharacterError):
        tok("MJ")
    alphabet.encode = lambda text: encode(text)[::-1]
    with pytest.raises(UnsupportedTokenizerError, match="other ids"):
        Tokenizer.from_hf(alphabet)


def test_ntv3(tmp_path):
    class NTv3Tokenizer(ListedTokenizer):
        def _tokenize(self, text):
            return [letter.upper() for letter in text]

        def build_inputs_with_special_tokens(self, first, second=None):
            return first + (second or [])

    roles = {f"{word}_token": f"<{word}>" for word in ("unk", "pad", "mask", "cls", "eos", "bos")}
    reference = NTv3Tokenizer([*roles.values(), *"ATCGN"], "<unk>", **roles)
    own_code = {"auto_map": {"AutoTokenizer": ["tokenization_ntv3.NTv3Tokenizer", None]}}
    write(tmp_path, vocab=reference.get_vocab(), tokenizer_config=own_code)
    texts = texts_for(reference.get_vocab())
    for tok in (Tokenizer.from_hf(reference), Tokenizer.from_pretrained(tmp_path)):
        assert ids(tok, texts, texts[::-1]) == reference(texts, texts[::-1])["input_ids"]
    with pytest.raises(UnsupportedTokenizerError, match="not the published one"):
        Tokenizer.from_pretrained(write(tmp_path, vocab=reference.get_vocab() | {"U": 11}))


@pytest.mark.parametrize("name", ["RnaTokenizer", "ProteinTokenizer", "DNAKmerTokenizer"])
def test_a_class_is_not_taken_by_its_name_alone(name, tmp_path):
    other = type(name, (ListedTokenizer,), {"_tokenize": lambda self, text: list(text)})
    live = other(["<pad>", "<unk>", "<bos>", "<eos>", *"ACGU"], "<unk>", bos_token="<bos>", eos_token="<eos>")
    with pytest.raises(UnsupportedTokenizerError, match=f"this {name} is not"):
        Tokenizer.from_hf(live)
    with pytest.raises(UnsupportedTokenizerError, match=f"a {name} that is not .*from_vocab"):
        Tokenizer.from_pretrained(live.saved_in(tmp_path))


def test_a_fork_with_another_rule_is_refused():
    fork = rna()
    type(fork)._tokenize = lambda self, text: text.split()
    with pytest.raises(UnsupportedTokenizerError, match="other ids than the published class"):
        Tokenizer.from_hf(fork)
