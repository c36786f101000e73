"""Finds gputok's Triton kernels, so that tests can require that each one was reached."""

import pkgutil
from importlib import import_module

from gputok.kernels import triton as package
from gputok.kernels.triton.launch import Kernel


def kernels():
    """By name."""
    modules = [import_module(m.name) for m in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    members = [member for module in modules for member in vars(module).values()]
    return {member.jitted.__name__: member for member in members if isinstance(member, Kernel)}
