"""Lets a sweep learn that an edit made NaN, which a trial's yes-or-no results would hide.

The engine marks its flags in the traced program. They are read from there, so a trial's own `jit`, `vmap` and
loops cannot lose them. `checkify` does the same, but refuses every loop that is under a `vmap`, as an edit's is.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.extend.core import Literal
from jaxtyping import Array, Bool

from wmjax.engine.traced import Traced, data_of, names_given_by, programs_in

ADVICE = (
    "an edit may have divided by zero, overflowed, or had a layer or a value out of range, "
    "or a Detour may lack the distances to a goal"
)
_MARK = "wmjax.broken"

Watched = tuple[list[Any], Bool[Array, ""]]


def mark(broken: Bool[Array, "..."]) -> None:
    checkpoint_name(broken, _MARK)


def watch(function: Traced, *arguments: Any) -> tuple[Any, Bool[Array, ""]]:
    """Its result, and whether any marked flag was set."""
    results, broken = _evaluate(function.code.jaxpr, [*function.constants, *data_of(arguments)])
    return function.code.structure.unflatten(results), broken


def _evaluate(jaxpr: Any, inputs: list[Any]) -> Watched:
    values, broken = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True)), jnp.array(False)

    def read(atoms: list[Any]) -> list[Any]:
        return [x.val if isinstance(x, Literal) else values[x] for x in atoms]

    for equation in jaxpr.eqns:
        primitive, given = equation.primitive, read(equation.invars)
        if _MARK in names_given_by(equation):
            made, flag = _RULES.get(primitive.name, _called)(equation, given)
            broken |= flag
        else:
            with equation.ctx.manager:
                made = primitive.bind(*given, **primitive.get_bind_params(equation.params))
            made = made if primitive.multiple_results else [made]
        values |= zip(equation.outvars, made, strict=True)
    return read(jaxpr.outvars), broken


def _run(program: Any, *inputs: Any) -> Watched:
    return _evaluate(getattr(program, "jaxpr", program), [*getattr(program, "consts", []), *inputs])


def _called(equation: Any, inputs: list[Any]) -> Watched:
    (program,) = programs_in(equation)
    return _run(program, *inputs)


def _cond(equation: Any, inputs: list[Any]) -> Watched:
    return jax.lax.switch(inputs[0], [functools.partial(_run, each) for each in programs_in(equation)], *inputs[1:])


def _scan(equation: Any, inputs: list[Any]) -> Watched:
    """Inputs are constants, the carry, and rows; only rows have another rank inside."""
    body, options = equation.params["jaxpr"], {name: equation.params[name] for name in ("length", "reverse")}
    n_whole = sum(x.aval.ndim == inner.ndim for x, inner in zip(equation.invars, body.in_avals, strict=True))
    n_carried = sum(x.aval.ndim == inner.ndim for x, inner in zip(equation.outvars, body.out_avals, strict=True))

    def turn(carry: list[Any], rows: list[Any]) -> tuple[list[Any], Any]:
        made, broken = _run(body, *inputs[: n_whole - n_carried], *carry, *rows)
        return made[:n_carried], (made[n_carried:], broken)

    carry, stacked = jax.lax.scan(turn, inputs[n_whole - n_carried : n_whole], inputs[n_whole:], **options)
    rows, broken = stacked
    return [*carry, *rows], broken.any()


def _while(equation: Any, inputs: list[Any]) -> Watched:
    test, body = equation.params["cond_jaxpr"], equation.params["body_jaxpr"]
    first, second = equation.params["cond_nconsts"], equation.params["cond_nconsts"] + equation.params["body_nconsts"]

    def tested(carry: list[Any], broken: Array) -> tuple[list[Any], Array, Array]:
        (going,), flag = _run(test, *inputs[:first], *carry)
        return carry, jnp.asarray(going), broken | flag

    def turn(state: tuple[list[Any], Array, Array]) -> tuple[list[Any], Array, Array]:
        carry, going, broken = state  # under `vmap`, `going` has an entry for each lane
        made, flag = _run(body, *inputs[first:second], *carry)
        kept = [jnp.where(going.T, jnp.transpose(new), old.T).T for new, old in zip(made, carry, strict=True)]
        return tested(kept, broken | flag)

    carry, _, broken = jax.lax.while_loop(lambda state: state[1].any(), turn, tested(inputs[second:], jnp.array(False)))
    return carry, broken


_RULES = {"name": lambda equation, flags: (flags, jnp.any(*flags)), "cond": _cond, "scan": _scan, "while": _while}
