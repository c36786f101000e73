"""Masked and causal language modelling."""

from gputok.data.objectives.objectives import CausalLM, MaskedLM, Objective

__all__ = ["CausalLM", "MaskedLM", "Objective"]
