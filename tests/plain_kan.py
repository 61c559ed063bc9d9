"""KAN and TKAN as their equations read, on our models' weights: the reference for tests and benchmarks.

It is plain but not slow on purpose: each step of the recursion is vectorised over all bases.
"""

import torch

from campaign_models.kan import KAN


def bases(x, grid, degree):
    t = (-1 + (torch.arange(grid + 2 * degree + 1) - degree).to(x.dtype) * 2 / grid).to(x.device)
    x = x.unsqueeze(-1)
    b = ((t[:-1] <= x) & (x < t[1:])).to(x.dtype)
    for p in range(1, degree + 1):
        rising = (x - t[: -p - 1]) / (t[p:-1] - t[: -p - 1])
        falling = (t[p + 1 :] - x) / (t[p + 1 :] - t[1:-p])
        b = rising * b[..., :-1] + falling * b[..., 1:]
    return b


def layer(kan, x):
    base = getattr(torch.nn.functional, kan.features.activation)(x) @ kan.W.squeeze(1).T
    return base + bases(x, kan.grid, kan.degree).flatten(1) @ (kan.S * kan.C).mT.flatten(1).T


def forecast(model, window):
    if isinstance(model, KAN):
        return layer(model.layers[1], layer(model.layers[0], window[:, -model.steps :].flatten(1)))
    h = c = window.new_zeros(len(window), model.units)
    s = [window.new_zeros(len(window), model.D.shape[2]) for _ in model.kans]
    own = list(zip(model.kans, model.A, model.D, model.p[..., 0], model.q[..., 0], strict=True))
    b, bo = model.b[:, 0], model.bo[:, 0]
    for x in window.unbind(1):
        i, f, g = torch.sigmoid(x @ model.Wx.T + h @ model.Wh.T + b).chunk(3, dim=1)
        r = []
        for number, (kan, A, D, p, q) in enumerate(own):
            r.append(layer(kan, x @ A.T + s[number] @ D.T))
            s[number] = p * r[-1] + q * s[number]
        o = torch.sigmoid(torch.cat(r, dim=1) @ model.Wo.T + bo)
        c = f * c + i * g
        h = o * torch.tanh(c)
    return model.readout(h)
