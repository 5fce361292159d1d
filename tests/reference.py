"""The transformer again, in NumPy and float64: one ride, no cache, and no code shared with wmjax."""

import numpy as np


def forward(model, tokens, hook=lambda site, layer, x: x):
    """Logits, and activations by (site, layer). `hook` gets and returns (tokens, ...) arrays."""
    arch, seen, n = model.arch, {}, len(tokens)
    gpt2 = arch.form == "gpt2"

    def tap(site, layer, x):
        seen[site, layer] = hook(site, layer, x.copy())
        return seen[site, layer]

    def norm(x, p):
        x = x - x.mean(-1, keepdims=True) if gpt2 else x
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-5) * p["scale"] + p.get("bias", 0)

    def linear(x, p):
        return x @ p["kernel"] + p.get("bias", 0)

    def rotate(x):
        half = x.shape[2] // 2
        angle = np.outer(np.arange(n), 1e4 ** (-np.arange(half) / half))[:, None]
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angle)
        return np.concatenate([turned.real, turned.imag], axis=2)

    embedding = model.params["embedding"]
    h = embedding["tokens"][tokens].astype(np.float64) + (embedding["positions"][:n] if gpt2 else 0)
    h = tap("resid_post", 0, h)
    for layer in range(1, arch.n_layers + 1):
        p = model.params[f"block_{layer}"]
        q, k, v = linear(norm(h, p["attn_norm"]), p["qkv"]).reshape(n, 3, arch.n_heads, -1).swapaxes(0, 1)
        q, k = (q, k) if gpt2 else (rotate(q), rotate(k))
        q, k, v = tap("q", layer, q), tap("k", layer, k), tap("v", layer, v)
        weights = np.tril(np.exp(np.einsum("qhd,khd->hqk", q, k) / np.sqrt(q.shape[2])))
        pattern = tap("attn_pattern", layer, (weights / weights.sum(2, keepdims=True)).swapaxes(0, 1))
        z = tap("z", layer, np.einsum("hqk,khd->qhd", np.tril(pattern.swapaxes(0, 1)), v))
        h = tap("resid_mid", layer, h + tap("attn_out", layer, linear(z.reshape(n, -1), p["attn_out"])))
        x = linear(norm(h, p["mlp_norm"]), p["mlp_in"])
        if gpt2:
            x = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))
        else:
            gate, up = np.hsplit(x, 2)
            x = gate / (1 + np.exp(-gate)) * up
        h = tap("resid_post", layer, h + tap("mlp_out", layer, linear(tap("mlp_hidden", layer, x), p["mlp_out"])))
    return norm(h, model.params["head"]["norm"]) @ model.params["head"]["tokens"].T, seen


def greedy(model, prompt, max_moves, hook=lambda site, layer, x: x):
    """Recomputes the whole prefix for every token. For an unfenced world, where any move is legal."""
    tokens = list(prompt)
    while True:
        token = int(forward(model, tokens, hook)[0][-1].argmax())
        if token >= 8:
            return [*tokens, token]
        if len(tokens) - 2 == max_moves:
            return tokens
        tokens.append(token)
