"""Labelled files and small untrained models, for the manual and the examples."""

import gzip
import re

import gputok

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
ESM2 = "facebook/esm2_t6_8M_UR50D"


def write_labelled_files(folder, genome):
    bases, starts = genome["chr1"], range(500, 8500, 200)
    (folder / "train.csv").write_text(
        "id,sequence,label\n" + "".join(f"s{at},{bases[at : at + 50]},{at % 3 % 2}\n" for at in starts)
    )
    peaks = (f"chr1\t{at}\t{at + 90}\t{'train' if at % 7 else 'test'}\t{at % 3 % 2}\n" for at in starts)
    (folder / "peaks.tsv").write_text("chrom\tstart\tend\tsplit\tlabel\n" + "".join(peaks))
    rows = (f"chr1\t{at + 1}\trs{at}\t{bases[at]}\t{'AC'[bases[at] == 'A']}\t.\t.\t.\n" for at in starts)
    vcf = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\n" + "".join(rows)
    (folder / "variants.vcf.gz").write_bytes(gzip.compress(vcf.encode()))


def write_signal(folder, genome):
    import pyBigWig

    with pyBigWig.open(str(folder / "signal.bw"), "w") as signal:
        signal.addHeader([(name, len(text)) for name, text in genome.items()])
        signal.addEntries("chr1", 0, values=[float(at % 5) for at in range(900)], span=50, step=100)


def write_model(folder, tok):
    from transformers import BertConfig, BertForMaskedLM

    tok.save_pretrained(folder)
    model = BertForMaskedLM(BertConfig(vocab_size=len(tok), initializer_range=0.5, **SIZES))
    model.save_pretrained(folder)
    return model.eval()


def write_models(folder, program):
    """Those that the program loads. A folder with a Hub model's name stands in for it."""
    names = re.findall(r'Model\w*\.from_pretrained\("([^"]+)"', program)
    if "my-model" in names:
        write_model(folder / "my-model", gputok.Tokenizer.from_pretrained("dna"))
    if ESM2 in names:
        from transformers import EsmConfig, EsmForMaskedLM

        settings = {"pad_token_id": 1, "mask_token_id": 32, "position_embedding_type": "rotary"}
        EsmForMaskedLM(EsmConfig(vocab_size=33, **settings, **SIZES)).save_pretrained(folder / ESM2)
