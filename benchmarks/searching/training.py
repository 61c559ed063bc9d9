"""What the search benchmark tunes: a network with one hidden layer, on the UCI handwritten digits."""

import numpy as np

EPOCHS, WIDTH, BATCH = 30, 128, 16


def losses(data, lr, momentum, decay, dropout, scale):
    """The validation loss after each epoch."""
    with np.load(data) as digits:
        x, y = digits["x"], digits["y"]
    random = np.random.default_rng(0)
    order = random.permutation(len(x))
    train, held = order[:1280], order[1280:]
    shapes = [(64, WIDTH), (WIDTH, 10)]
    weights = [random.normal(0, scale / np.sqrt(shape[0]), shape) for shape in shapes]
    speeds = [np.zeros(shape) for shape in shapes]

    def forward(rows, keep=1.0):
        hidden = np.maximum(x[rows] @ weights[0], 0) * keep
        logits = hidden @ weights[1]
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return hidden, odds / odds.sum(1, keepdims=True)

    for _ in range(EPOCHS):
        with np.errstate(all="ignore"):
            for rows in random.permutation(train).reshape(-1, BATCH):
                keep = (random.random((BATCH, WIDTH)) >= dropout) / (1 - dropout)
                hidden, error = forward(rows, keep)
                error[range(BATCH), y[rows]] -= 1
                gradients = [x[rows].T @ (error @ weights[1].T * (hidden > 0) * keep), hidden.T @ error]
                for weight, speed, gradient in zip(weights, speeds, gradients, strict=True):
                    speed *= momentum
                    speed += gradient / BATCH + decay * weight
                    weight -= lr * speed
            loss = -np.log(forward(held)[1][range(len(held)), y[held]]).mean()
        yield float(loss)


def train(run):
    for epoch, loss in enumerate(losses(**run.params), 1):
        run.log(epoch=epoch, val_loss=loss)
        if run.stopping:
            break
    return {"val_loss": loss}
