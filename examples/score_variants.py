"""Scores each variant with a masked language model, and prints a table.

python examples/score_variants.py genome.fa variants.vcf.gz my-model > scores.tsv

The score is log p(ALT's token) - log p(REF's token), each with that token masked. Below 0, the model
prefers REF. Only changes of one base are scored, since longer alleles may start with a base that stays.
With BPE, a change can also move the tokens around it, and the score is then only a rough guide.
"""

from __future__ import annotations

import argparse
import sys

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM, PreTrainedModel

from gputok import Batch, Tokenizer
from gputok.data import Loader, Variants

COLUMNS = ["chrom", "pos", "ref_allele", "alt_allele"]


def log_probability(model: PreTrainedModel, inputs: Batch, index: Tensor, mask_id: int) -> Tensor:
    """[B]: of each row's token at `index`, when the model cannot see it."""
    rows = torch.arange(len(index), device=index.device)
    tokens = inputs["input_ids"][rows, index]
    inputs["input_ids"][rows, index] = mask_id
    return model(**inputs).logits[rows, index].log_softmax(-1)[rows, tokens]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("genome", help="FASTA or 2bit")
    parser.add_argument("variants", help="a VCF, or a table with chrom, pos, ref and alt")
    parser.add_argument("model", help="a folder or a Hub id, whose vocabulary is in capitals")
    parser.add_argument("--length", type=int, default=500, help="the bases in a window")
    arguments = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    tok = Tokenizer.from_pretrained(arguments.model, case="upper")
    model = AutoModelForMaskedLM.from_pretrained(arguments.model).to(device).eval()
    variants = Variants(arguments.genome, arguments.variants, arguments.length, columns=COLUMNS)

    print("chrom", "pos", "ref", "alt", "score", sep="\t")
    unscored = 0
    for batch in Loader(variants, tok, batch_size=32, device=device):
        ref = log_probability(model, batch["ref"], batch["ref_index"], tok.mask_token_id)
        alt = log_probability(model, batch["alt"], batch["alt_index"], tok.mask_token_id)
        fields = batch["chrom"], batch["pos"].tolist(), batch["ref_allele"], batch["alt_allele"]
        for chrom, pos, old, new, score in zip(*fields, (alt - ref).tolist(), strict=True):
            is_scored = len(old) == len(new) == 1
            unscored += not is_scored
            print(chrom, pos, old, new, f"{score:.6f}" if is_scored else "NA", sep="\t")
    print(f"{len(variants):,} alleles, of which {unscored:,} are longer and have no score", file=sys.stderr)


if __name__ == "__main__":
    main()
