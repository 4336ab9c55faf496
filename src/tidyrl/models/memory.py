"""Recurrent cells over one flat memory vector.

They are spelt out, so that they export as basic operators and batch over a population.
"""

import torch
from torch import Tensor, nn

from tidyrl.models.encoders import orthogonal


class Cell(nn.Module):
    """A recurrent cell. Its output is the first `width` values of its memory."""

    GATES: int
    VECTORS: int

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.width, self.size = width, self.VECTORS * width
        self.from_input = orthogonal(nn.Linear(inputs, self.GATES * width), gain=1.0)
        self.from_hidden = orthogonal(nn.Linear(width, self.GATES * width), gain=1.0)

    def advance(self, drive: Tensor, memory: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(
        self, features: Tensor, memory: Tensor, first: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """One step, or T steps of [T * N] features, forgetting wherever `first` [T, N] is set."""
        drives = self.from_input(features)
        if first is None:
            memory = self.advance(drives, memory)
            return memory[:, : self.width], memory
        memories = []
        for drive, continues in zip(drives.chunk(len(first)), ~first[..., None], strict=True):
            memory = self.advance(drive, memory * continues)
            memories.append(memory)
        return torch.cat(memories)[:, : self.width], memory


class GRU(Cell):
    GATES, VECTORS = 3, 1

    def advance(self, drive: Tensor, memory: Tensor) -> Tensor:
        reset, update, candidate = drive.split(self.width, dim=1)
        hidden_reset, hidden_update, recalled = self.from_hidden(memory).split(self.width, dim=1)
        candidate = torch.tanh(candidate + torch.sigmoid(reset + hidden_reset) * recalled)
        return candidate + torch.sigmoid(update + hidden_update) * (memory - candidate)


class LSTM(Cell):
    """An LSTM, whose memory is h and then c."""

    GATES, VECTORS = 4, 2

    def advance(self, drive: Tensor, memory: Tensor) -> Tensor:
        hidden, cell = memory.split(self.width, dim=1)
        gates, candidate = (drive + self.from_hidden(hidden)).split(3 * self.width, dim=1)
        input_gate, forget_gate, output_gate = torch.sigmoid(gates).split(self.width, dim=1)
        cell = forget_gate * cell + input_gate * torch.tanh(candidate)
        return torch.cat([output_gate * torch.tanh(cell), cell], dim=1)


CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}
