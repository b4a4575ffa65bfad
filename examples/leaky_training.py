"""A small training loop with a leak: it keeps each step's hidden layer, to plot it later.

The bundled trace `train_with_leak` is a recording of it. It needs PyTorch.
"""

import argparse

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(256, 1024)
        self.mix = nn.Linear(1024, 1024)
        self.head = nn.Linear(1024, 10)

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        hidden = self.embed(inputs).relu()
        hidden = self.mix(hidden).relu()
        return self.head(hidden), hidden


def train(steps: int) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = Classifier()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    history = []
    for step in range(steps):
        inputs, targets = torch.randn(512, 256), torch.randint(10, (512,))
        logits, hidden = model(inputs)
        loss = nn.functional.cross_entropy(logits, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(hidden.detach().clone())  # 2 MiB more at each step
        print(f"step {step}: loss {loss.item():.3f}")  # noqa: T201


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=12)
    train(parser.parse_args().steps)
