"""The Triton driver of the pretend GPUs."""

from itertools import compress

import torch

from gpu.drivers import ExecutingDriver
from gpu.pretend import streams
from gpu.pretend.tensors import note_work, values_of


class PretendDriver(ExecutingDriver):
    def get_current_device(self):
        return streams.current_device()

    def get_current_stream(self, device=None):
        return streams.current_stream(device).cuda_stream

    def launch(self, binary, grid, bits, tensors, stream, function):
        stream, (_, loaded_on) = streams.Stream.every[stream], function
        current = torch.device("cuda", streams.current_device())
        others = {torch.device("cuda", loaded_on), stream.device, *(tensor.device for tensor in tensors)}
        if others != {current}:
            raise RuntimeError(
                f"{binary.name} is launched on {current}, but its binary, stream or tensors are on "
                f"{', '.join(map(str, others - {current}))}"
            )
        values = list(map(values_of, tensors))

        def run():
            return self.execute(binary, grid, bits, values)

        outcome = run()
        read, written = (list(compress(tensors, flags)) for flags in (outcome.was_read, outcome.was_written))
        note_work(stream, read, written, run)
