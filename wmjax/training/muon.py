"""Muon, with the like matrices of all blocks orthogonalised together."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from wmjax.pytree import take


def muon(rate: float, weight_decay: float, adam_rate: float) -> optax.GradientTransformation:
    """One at a time, the matrices would take hundreds of products that are each too small to fill an accelerator."""
    plain = optax.contrib.muon(
        rate,
        weight_decay=weight_decay,
        adam_learning_rate=adam_rate,
        adam_b2=0.99,
        muon_weight_dimension_numbers=_matrices,
    )

    def update(gradient: Any, state: optax.OptState, weights: Any = None) -> tuple[Any, optax.OptState]:
        stacked = jax.tree.map(_stacked, (gradient, state, weights), is_leaf=_holds("block_1"))
        return jax.tree.map(_unstacked, plain.update(*stacked), is_leaf=_holds("blocks"))

    return optax.GradientTransformation(plain.init, update)


def _matrices(weights: Any) -> Any:
    last_two = optax.contrib.MuonDimensionNumbers(-2, -1)
    return jax.tree.map_with_path(lambda path, _: last_two if path[-1].key == "kernel" else None, weights)


def _holds(name: str) -> Any:
    return lambda node: isinstance(node, dict) and name in node


def _stacked(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    rest = {name: part for name, part in node.items() if not name.startswith("block_")}
    blocks = [node[f"block_{layer + 1}"] for layer in range(len(node) - len(rest))]
    return rest | {"blocks": jax.tree.map(lambda *like: jnp.stack(like), *blocks)}


def _unstacked(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    rest, n_blocks = dict(node), len(jax.tree.leaves(node["blocks"])[0])
    blocks = rest.pop("blocks")
    return rest | {f"block_{layer + 1}": take(blocks, layer) for layer in range(n_blocks)}
