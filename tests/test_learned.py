"""Streams of activations, sparse autoencoders, and subspaces and vectors learned by gradient."""

import gc
import tracemalloc

import jax
import numpy as np
import pytest

import wmjax as wm
from wmjax.engine.fitted import Source
from wmjax.features import Autoencoder, Linear, Steering, Subspace, autoencoder, interventions, stream, streaming
from wmjax.model.planted import slots_for
from wmjax.pytree import n_bytes

from .builders import WIDTH, blocks

SLOTS = slots_for()

NORTH, SOUTH = (wm.MOVES.index(move) for move in "NS")


@pytest.fixture(scope="module")
def planted(town):
    return wm.Taxi.planted(town)


@pytest.fixture(scope="module")
def walks(planted):
    """To fit, to choose and to report on. Equal shapes share their compilations."""
    rides = planted.walks(3 * 128).cut(14)
    return rides[:128], rides[128:256], rides[256:]


@pytest.fixture(scope="module")
def trained(planted, walks):
    """Block 1 writes the intersection's code and nothing else. Unless dead latents start again, many stay merged."""
    return Autoencoder.fit(planted, walks[0], 1, "attn_out", latents=256, k=1, steps=400, batch_size=64)


def joined(batches):
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


def test_a_stream_is_the_replay_of_the_states_after_a_legal_move(taxi, town, monkeypatch, compiled):
    taxi = taxi.replace(world=town)
    rides = taxi.walks(65)
    rides.tokens[::5, 3] = np.where(rides.n_moves[::5] > 1, NORTH, rides.tokens[::5, 3])  # some leave the graph
    monkeypatch.setattr(streaming, "_VALUES_AT_ONCE", 33 * rides.tokens.shape[1] * WIDTH)
    batches = list(stream(taxi, rides, 2, "mlp_out", batch_size=50))
    assert compiled("wmjax_program") == 1 and {len(h) for _, h in batches[:-1]} == {50}
    (states, vectors), truth = joined(batches), wm.follow(town, rides)
    kept = truth.live & (truth.depth >= 1)
    assert 100 < kept.sum() < rides.n_moves.sum()
    jax.tree.map(lambda mine, whole: np.testing.assert_array_equal(mine, whole[kept]), states, truth)
    (whole,) = wm.replay(taxi, rides, [wm.activations().at(2, "mlp_out")])
    np.testing.assert_allclose(vectors, whole[kept][:, 0], atol=1e-5)


def test_a_stream_holds_no_more_for_more_rides(planted, walks, monkeypatch):
    monkeypatch.setattr(streaming, "_VALUES_AT_ONCE", part := walks[0].tokens.size * planted.model.width)
    batches = stream(planted, walks[0][np.arange(8 * 128) % 128], 1, "attn_out", batch_size=1200)
    next(batches)
    tracemalloc.start()
    try:
        alive = []
        for _ in batches:
            gc.collect(0)
            arrays = tracemalloc.take_snapshot().filter_traces(
                [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
            )
            alive.append(sum(each.size for each in arrays.traces) + sum(x.nbytes for x in jax.live_arrays()))
    finally:
        tracemalloc.stop()
    assert len(alive) >= 6 and max(alive) - min(alive) < 2 * 4 * part


def test_the_autoencoder_finds_the_planted_intersections(planted, walks, trained):
    scores = trained.score(planted, *walks[1:]).set_index("measure")
    assert scores.value["variance explained"] > 0.98 and scores.control_high["variance explained"] < 0.2
    assert scores.value["own latent"] > 0.95 and scores.n["variance explained"] == 128
    matches = trained.match(planted, *walks[1:]).query("own")
    codes = planted.model.codes[matches.node] - trained.centre[SLOTS["position"]]
    directions = trained.decoder.weights[matches.latent]
    assert ((directions[:, SLOTS["position"]] * codes).sum(axis=1) / np.linalg.norm(codes, axis=1)).mean() > 0.9
    np.testing.assert_allclose(np.linalg.norm(trained.decoder.weights, axis=1), 1, atol=1e-5)


def test_scores_are_those_of_the_arrays(planted, walks):
    """Built with a latent for each intersection but the first, which fires the latent of the one most like it."""
    n_nodes, width = planted.world.n_nodes, planted.model.width
    rows = np.zeros((256, width), np.float32)
    rows[1:n_nodes, SLOTS["position"]] = planted.model.codes[1:]
    halves = Linear(rows.T, np.zeros(256, np.float32)), Linear(rows, np.zeros(width, np.float32))
    built = Autoencoder(np.zeros(width, np.float32), *halves, 1, source=Source.of(planted, 1, "attn_out"))
    matches, scores = built.match(planted, *walks[1:]), built.score(planted, *walks[1:]).set_index("measure")
    states, _ = joined(stream(planted, walks[2], 1, "attn_out"))
    alike = planted.model.codes[1:] @ planted.model.codes[0]
    assert matches.latent.tolist() == [1 + alike.argmax(), *matches.node[1:]] and not matches.own[0]
    assert matches.own[1:][matches.node != 1 + alike.argmax()].all() and (matches.recall == 1).all()
    visits = np.bincount(states.node)
    assert matches.precision[0] == pytest.approx(visits[0] / (visits[0] + visits[1 + alike.argmax()]))
    lost = visits[0] / visits.sum() * (1 - alike.max() ** 2)
    assert scores.value["variance explained"] == pytest.approx(1 - lost, abs=1e-5) and lost > 1e-3
    assert scores.value["own latent"] == matches.own.mean() and scores.value["alive"] == (len(matches) - 1) / 256


def test_a_splice_is_the_reconstruction_and_gains_change_only_their_latents(planted, walks, trained):
    rough, site = trained.untrained().replace(k=3), wm.activations().at(1, "attn_out")
    rough = rough.replace(decoder=rough.decoder.replace(bias=rough.decoder.bias + 0.1))
    h, latents = wm.replay(planted, walks[1], [site, rough.read()])
    truth, gains = wm.follow(planted.world, walks[1]), np.arange(256, dtype=np.float32) % 2
    moved = (truth.live & (truth.depth >= 1))[..., None, None]
    assert ((latents > 0).sum(axis=-1, keepdims=True)[moved] == 3).all()
    rebuilt = rough.centre + latents @ rough.decoder.weights + 0.1
    without = h - latents * (1 - gains) @ rough.decoder.weights
    for edit, wanted in [(rough.splice(gains**0), rebuilt), (rough.splice(gains, keep_error=True), without)]:
        np.testing.assert_allclose(
            *wm.replay(planted, walks[1], [site], edits=[edit]), np.where(moved, wanted, h), atol=1e-5
        )


def test_a_dead_latent_starts_again_at_a_state_that_is_missed():
    """Latent 0 explains the first axis, and latent 1 never fires."""
    rows, batch = np.array([[1.0, 0], [-1, 0]]), np.array([[2.0, 0], [3, 4]])

    @jax.jit
    def mended(idle, share_done):
        learner = autoencoder._Learner(Linear(rows.T, np.zeros(2)), Linear(rows, np.zeros(2)), idle, 1)
        return learner.mended(learner.loss(jax.numpy.asarray(batch))[1], share_done)

    revived = mended(np.array([5.0, 1e6]), 0.5)
    np.testing.assert_allclose(revived.decoder.weights, [[1, 0], [0.6, 0.8]], atol=1e-6)
    assert revived.encoder(batch[1]).argmax() == 1 and revived.idle.tolist() == [0, 0]
    for idle, share_done in [(5.0, 0.5), (1e6, 0.9)]:
        left = mended(np.array([5.0, idle]), share_done)
        assert (left.decoder.weights == rows).all() and left.idle.tolist() == [0, idle + 2]


def test_training_takes_every_state_once_a_pass_in_an_order_that_the_seed_decides(planted, walks):
    def drawn(seed):
        rng = np.random.default_rng(seed)
        pools = autoencoder._pools(planted, walks[0], Source.of(planted, 1, "attn_out"), 1000, rng)
        return np.concatenate([batch for _ in range(2) for batch in autoencoder._shuffled(next(pools), 1, rng)])

    _, every = joined(stream(planted, walks[0], 1, "attn_out"))
    first, again, other = drawn(0), drawn(0), drawn(1)
    assert 1000 < len(every) < 2000 and (first == again).all() and (first != other).any()
    np.testing.assert_array_equal(np.sort(first, axis=0), np.sort(every, axis=0))


def test_an_autoencoder_is_saved_and_knows_its_place(planted, walks, trained, tmp_path):
    trained.save(path := tmp_path / "autoencoder")
    loaded = Autoencoder.load(path, planted)
    jax.tree.map(np.testing.assert_array_equal, loaded, trained)
    other = wm.Taxi.planted(planted.world, seed=1)
    for call, message in [
        (lambda: Autoencoder.load(path, other), "the autoencoder was fitted on another model"),
        (lambda: loaded.score(other, *walks[1:]), "fitted on another model"),
        (lambda: wm.drive(planted, walks[0], edits=[loaded.splice().at(2)]), r"fitted at layers \[1\]"),
        (lambda: wm.drive(planted, walks[0], edits=[loaded.splice(np.ones(5))]), "each of 256 latents"),
    ]:
        with pytest.raises(wm.InputError, match=message):
            call()


@wm.readout
def code_of_the_truth(h, at, *, codes):
    return h[SLOTS["position"]] @ codes[at.state.node]


@wm.readout
def difference(logits, at, *, high, low):
    return logits[high] - logits[low]


def matched(taxi, n, seed):
    rides = taxi.walks(2 * n, seed=seed).cut(1)
    return rides[:n], rides[n:]


def test_a_search_finds_the_planted_position(planted, monkeypatch):
    """The metric looks the true intersection up, so it must be told the source's. One of two forks is kept."""
    base, source = matched(planted, 128, 0)
    monkeypatch.setattr(interventions, "_KEPT_BYTES", 1.5 * n_bytes(wm.fork(planted, base[:64])))
    metric = code_of_the_truth(codes=planted.model.codes).at(3)
    found = Subspace.fit(planted, base, source, metric, 2, rank=16, steps=200, batch_size=64)
    np.testing.assert_allclose(found.basis @ found.basis.T, np.eye(16), atol=1e-5)
    assert np.square(found.basis[:, SLOTS["position"]]).sum() > 15.5
    scores = found.score(planted, *matched(planted, 128, 1), metric).set_index("measure")
    assert scores.value["metric"] == pytest.approx(1, abs=0.02) and scores.low["gap closed"] > 0.97
    assert scores.control_value["gap closed"] == pytest.approx(16 / planted.model.width, abs=0.05)


@pytest.mark.slow
def test_a_search_finds_the_planted_compass(planted):
    """Each ride has its own heading to ask about."""
    headings = wm.per_ride(np.random.default_rng(0).normal(size=(128, 2)).astype(np.float32))
    metric = wm.readout(lambda h, at, heading: h[SLOTS["compass"]] @ heading)(heading=headings).at(3)
    found = Subspace.fit(planted, *matched(planted, 128, 0), metric, 3, "mlp_out", rank=2, batch_size=64)
    assert np.linalg.svd(found.basis[:, SLOTS["compass"]])[1].min() > 0.95
    h, coordinates = wm.replay_last(planted, planted.walks(128), [wm.activations().at(3, "mlp_out"), found.read()])
    np.testing.assert_allclose(coordinates, h @ found.basis.T, atol=1e-5)


def test_steering_finds_the_best_vector_of_its_norm(planted):
    """At the last layer the logits are linear in the activation."""
    rides, other = matched(planted, 128, 0)
    metric = difference(high=NORTH, low=SOUTH).at_logits(actions_only=True)
    logits = np.asarray(jax.jit(planted.model.unembed)(np.eye(planted.model.width)))
    slope = logits[:, NORTH] - logits[:, SOUTH]
    found = Steering.fit(planted, rides, metric, 3, norm=0.5, steps=100, batch_size=64)
    np.testing.assert_allclose(found.vector, 0.5 * slope / np.linalg.norm(slope), atol=1e-4)
    gain = found.score(planted, other, metric).set_index("measure").loc["gain"]
    assert gain.value == pytest.approx(0.5 * np.linalg.norm(slope), rel=1e-3)
    assert gain.control_value == pytest.approx(found.random().vector @ slope, abs=1e-3)
    assert np.linalg.norm(found.random().vector) == pytest.approx(0.5, abs=1e-3)


@pytest.mark.slow
def test_what_cannot_be_learned_is_refused(planted, walks):
    base, source = matched(planted, 128, 0)
    metric = difference(high=NORTH, low=SOUTH).at_logits(actions_only=True)
    for call, message in [
        (lambda: stream(planted, base, [1, 2]), "one layer"),
        (lambda: stream(planted, base, 4), "from 0 to 3"),
        (lambda: Autoencoder.fit(planted, base, 1, latents=4), "k must be between 1 and 4"),
        (lambda: Autoencoder.fit(planted, walks[0].cut(0).resized(16), 1, "attn_out"), "no ride makes a legal move"),
        (lambda: Autoencoder.fit(planted, walks[0], 1, "mlp_out"), "the same at every state"),
        (lambda: Subspace.fit(planted, base, source, metric, 3, rank=0), "the rank"),
        (lambda: Subspace.fit(planted, base, source[:5], metric, 3, rank=1), "128 base rides and 5 source"),
        (lambda: Subspace.fit(planted, base, source.cut(0), metric, 3, rank=1), "has 1 moves and its source 0"),
        (lambda: Subspace.fit(planted, base, base, metric, 3, rank=1), "nothing to fit"),
        (lambda: Steering.fit(planted, base, wm.activations().at(3), 3), "one number a ride, not shape"),
        (lambda: Steering.fit(planted, base, wm.top_token().at_logits(), 3, steps=1, batch_size=64), "no gradient"),
        (lambda: Steering.fit(planted, base, metric, 3, steps=0), "steps"),
    ]:
        with pytest.raises(wm.InputError, match=message):
            call()


@pytest.mark.slow
def test_the_examples():
    names = {}
    for block in blocks("docs/features.md", "python", "Learned features"):
        exec(block, names)
    gap = names["found"].score(names["taxi"], *names["matched"](names["report"]), names["metric"]).iloc[-1]
    assert gap.low > gap.control_high + 0.1
