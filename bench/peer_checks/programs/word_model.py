"""An LSTM language model with tied weights, trained in pieces by a hand-written update."""

import plait as torch
from plait import nn
from plait.nn import functional as F

WORDS, WIDTH, LAYERS = 30, 12, 2
State = tuple[torch.Tensor, ...]


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.drop = nn.Dropout(0.2)
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.lstm = nn.LSTM(WIDTH, WIDTH, LAYERS)
        self.decoder = nn.Linear(WIDTH, WORDS)
        self.decoder.weight = self.embedding.weight
        self.embedding.weight.data.uniform_(-0.1, 0.1)

    def first_state(self, batch: int) -> State:
        weight = next(self.parameters())
        return weight.new_zeros(LAYERS, batch, WIDTH), weight.new_zeros(LAYERS, batch, WIDTH)

    def forward(self, words: torch.Tensor, state: State) -> tuple[torch.Tensor, State]:
        output, state = self.lstm(self.drop(self.embedding(words)), state)
        scores = self.decoder(self.drop(output)).view(-1, WORDS)
        return F.log_softmax(scores, dim=1), state


def train(model: Model) -> list[float]:
    text = (torch.rand(203) ** 2 * WORDS).type(torch.int64)
    columns = text.narrow(0, 0, text.size(0) // 4 * 4).view(4, -1).t().contiguous()
    criterion = nn.NLLLoss()
    state = model.first_state(4)
    results = []
    for start in range(0, columns.size(0) - 1, 8):
        length = min(8, len(columns) - 1 - start)
        words, targets = columns[start : start + length], columns[start + 1 : start + 1 + length]
        model.zero_grad()
        output, state = model(words, tuple(each.detach() for each in state))
        loss = criterion(output, targets.view(-1))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        for parameter in model.parameters():
            assert parameter.grad is not None
            parameter.data.add_(parameter.grad, alpha=-2.0)
        results.append(loss.item())

    model.eval()
    word, state = torch.zeros(1, 1, dtype=torch.long), model.first_state(1)
    with torch.no_grad():
        for _ in range(5):
            output, state = model(word, state)
            chosen = torch.multinomial(output.squeeze().div(0.8).exp().cpu(), 1)[0]
            word.fill_(chosen)
            results.append(chosen.item())
    return results
