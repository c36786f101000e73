"""`torch.compile`, whose tracer cannot see into a pretend tensor, as far as a custom operator meets it.

The function runs eagerly but is told that it is being traced, so it calls its operators.
"""

from functools import partial
from unittest import mock

import torch

from gpu.pretend import graphs, streams


def compile_function(function=None, *, mode=None, **options):
    if function is None:
        return partial(compile_function, mode=mode)

    def compiled(*arguments, **keywords):
        with (
            mock.patch.object(torch.compiler, "_is_compiling_flag", True),
            mock.patch.object(streams.host, "captures_operators", mode == "reduce-overhead"),
        ):
            return function(*arguments, **keywords)

    return compiled


def run_custom_operator(operator, arguments, options):
    """Under "reduce-overhead" it runs once to warm up and is then captured, unless it is tagged as unsafe."""
    body = partial(operator._op_dk, torch._C.DispatchKey.CompositeExplicitAutograd, *arguments, **options)
    result = body()
    if streams.host.captures_operators and getattr(torch.Tag, "cudagraph_unsafe", None) not in operator.tags:
        with graphs.capture(graphs.Graph()):
            body()
    return result
