"""A researcher's own parts."""

import torch
from torch import nn

from tidyrl import extend


class Zoo(nn.Module):
    """One of each kind of layer that has state, randomness or first weights of its own."""

    def __init__(self, shapes, width=16):
        super().__init__()
        size = shapes["obs"][0]
        self.embedding, self.lift = nn.Embedding(3, width), nn.Linear(1, width)
        self.places = nn.Parameter(nn.init.trunc_normal_(torch.empty(size, width), std=0.1))
        self.register_buffer("waves", torch.arange(width).mul(0.3).sin())
        self.attention = nn.TransformerEncoderLayer(width, 2, 32, 0.1, "gelu", batch_first=True)
        self.gru = nn.GRU(width, width, batch_first=True)
        self.head = nn.Sequential(nn.BatchNorm1d(width), nn.SiLU(), nn.RMSNorm(width))

    def forward(self, inputs):
        x = inputs["obs"]
        tokens = self.lift(x[..., None]) + self.embedding(x.sign().long() + 1)
        return self.head(self.gru(self.attention(tokens + self.places + self.waves))[1][0])


class WithMuon(extend.PPO):
    def make_optimiser(self, parameters):
        return extend.Muon(parameters, weight_decay=0.1)


class Plain(nn.Module):
    def __init__(self, shapes, width=8):
        super().__init__()
        self.linear, self.scale = nn.Linear(shapes["obs"][0], width), 1.0

    def forward(self, inputs):
        return self.linear(inputs["obs"]).tanh() * self.scale


class Fourier(Plain):
    def forward(self, inputs):
        return torch.fft.fft(super().forward(inputs)).real


class FourierLater(Plain):
    def forward(self, inputs):
        features = super().forward(inputs)
        return features if self.scale == 1 else torch.fft.fft(features).real


class Hidden(Plain):
    def forward(self, inputs):
        return self.linear(inputs["obs"]).tanh() * getattr(self, "SCALE".lower())


class Shrink(extend.Callback):
    def on_iteration(self, run):
        run.model.actor.encoder.scale = 1 - run.step / 1000


class Leaky(extend.PPO):
    def learn(self):
        self.model.value.bias.data.tanh_()
        return super().learn()


class Annealed(extend.PPO):
    def objective(self, ratio, advantage, clip):
        return (1 - self.progress) * super().objective(ratio, advantage, clip)


class Counting(extend.SAC):
    def objective(self, q, log_prob, temperature):
        return q - temperature * log_prob / self.steps


class Generous:
    def bonus(self, batch):
        return 100 + 0 * batch.next_observation["obs"][:, 0]


class GenerousPPO(Generous, extend.PPO):
    pass


class GenerousDQN(Generous, extend.DQN):
    pass


class GenerousSAC(Generous, extend.SAC):
    pass


class Gated(nn.Module):
    """Here the action scales the features."""

    def __init__(self, shapes, actions):
        super().__init__()
        self.features, self.gate = nn.Linear(shapes["obs"][0], 8), nn.Linear(actions, 8)

    def forward(self, inputs, action):
        return (self.features(inputs["obs"]) * self.gate(action).sigmoid()).sum(1)


class GatedSAC(extend.SAC):
    section = "gated"

    @classmethod
    def build_critic(cls, shapes, actions, settings):
        return Gated(shapes, actions)
