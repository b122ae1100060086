"""Solvers, samplers and simulations: loops of small steps, many in other people's libraries."""

from typing import Any

import blackjax
import diffrax
import jax
import jax.numpy as jnp
import lineax
import mctx
import numpy as np
import optimistix
import tinygp
from contest import Table, Work, integers, normal
from jax import Array, lax
from jax.experimental import sparse
from jax.scipy import special
from ott.geometry.pointcloud import PointCloud
from ott.solvers import linear

TABLE = Table()
_SEED = np.uint32(1)


def _oscillate(damping: Array, start: Array) -> Any:
    """Van der Pol's oscillator."""
    term = diffrax.ODETerm(lambda _, y, mu: jnp.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]))
    control = diffrax.PIDController(rtol=1e-6, atol=1e-6)
    solver = diffrax.Dopri5()
    return diffrax.diffeqsolve(
        term, solver, 0, 12, None, start, damping, stepsize_controller=control
    ).ys


@TABLE.row("diffrax: an adaptive solve")
def _ode() -> Work:
    return Work(_oscillate, (np.float32(1.5), np.float32([2, 0])))


@TABLE.row("diffrax: its gradient")
def _ode_gradient() -> Work:
    return Work(jax.grad(lambda *xs: _oscillate(*xs).sum()), _ode().arguments, tolerance=1e-2)


@TABLE.row("optimistix: Levenberg-Marquardt")
def _least_squares() -> Work:
    def misfit(peak: Array, seen: Array) -> Array:
        return peak[0] / (1 + jnp.square((jnp.linspace(-3, 3, 80) - peak[1]) / peak[2])) - seen

    def fit(seen: Array) -> Any:
        solver = optimistix.LevenbergMarquardt(1e-4, 1e-4)
        return optimistix.least_squares(misfit, solver, jnp.array([1.0, 0, 1]), seen).value

    return Work(fit, (np.asarray(misfit(np.float32([2, 0.4, 0.6]), normal(80) / 50)),))


@TABLE.row("lineax: GMRES, 400 unknowns, float64", x64=True)
def _gmres() -> Work:
    def solve(a: Array, b: Array) -> Any:
        return lineax.linear_solve(
            lineax.MatrixLinearOperator(a), b, lineax.GMRES(1e-9, 1e-9)
        ).value

    return Work(solve, (normal(400, 400, dtype=float) + 40 * np.eye(400), normal(400, dtype=float)))


@TABLE.row("BlackJAX: NUTS")
def _nuts() -> Work:
    def sample(seed: Array, x: Array, counts: Array) -> Any:
        def log_density(w: Array) -> Array:
            return jnp.sum(counts * (x @ w) - jnp.exp(x @ w)) - w @ w

        sampler = blackjax.nuts(log_density, 0.05, jnp.ones(4))
        keys, start = jax.random.split(jax.random.key(seed), 25), sampler.init(jnp.zeros(4))
        return lax.scan(lambda state, key: (sampler.step(key, state)[0], None), start, keys)[0][0]

    return Work(sample, (_SEED, normal(120, 4) / 2, np.float32(integers(4, 120))))


@TABLE.row("mctx: a tree search")
def _tree_search() -> Work:
    def search(seed: Array, moves: Array, boards: Array) -> Any:
        def judged(board: Array) -> dict[str, Array]:
            return {"prior_logits": board[:, : len(moves)], "value": board[:, -1]}

        def play(_: Any, __: Any, move: Array, board: Array) -> Any:
            board = jnp.tanh(board @ moves[0] + moves[move, 0])
            outcome = {"reward": board[:, -2], "discount": -jnp.ones(len(board))}
            return mctx.RecurrentFnOutput(**outcome, **judged(board)), board

        root = mctx.RootFnOutput(embedding=boards, **judged(boards))
        return mctx.muzero_policy((), jax.random.key(seed), root, play, 48).action_weights

    return Work(search, (_SEED, normal(12, 48, 48) / 5, normal(12, 48)))


@TABLE.row("tinygp: a likelihood's gradient, float64", x64=True)
def _likelihood() -> Work:
    def likelihood(scale: Array, times: Array, seen: Array) -> Any:
        process = tinygp.GaussianProcess(tinygp.kernels.Matern32(scale), times, diag=0.1)
        return process.log_probability(seen)

    return Work(jax.grad(likelihood), (np.float64(2), *normal(2, 800, dtype=float)))


@TABLE.row("OTT: Sinkhorn")
def _transport() -> Work:
    def cost(x: Array, y: Array) -> Any:
        return linear.solve(PointCloud(x, y, epsilon=0.2), max_iterations=100).reg_ot_cost

    return Work(cost, tuple(normal(2, 512, 2)))


@TABLE.row("Rollouts of a policy, 32 pendulums")
def _rollouts() -> Work:
    def rewards(seed: Array, hidden: Array, last: Array) -> Any:
        def step(state: Array, key: Array) -> Any:
            angle, speed = state
            seen = jnp.stack([jnp.cos(angle), jnp.sin(angle), speed], 1)
            torque = jnp.tanh(seen @ hidden) @ last + jax.random.normal(key, angle.shape)
            speed += 0.05 * (torque - jnp.sin(angle) - speed)
            return jnp.stack([angle + 0.05 * speed, speed]), -jnp.cos(angle)

        keys = jax.random.split(jax.random.key(seed), 200)
        return lax.scan(step, jnp.zeros((2, 32)), keys)[1].sum()

    return Work(jax.grad(rewards, (1, 2)), (_SEED, normal(3, 64), normal(64) / 16))


@TABLE.row("A Riccati recursion, 60 steps")
def _riccati() -> Work:
    def gains(a: Array, b: Array) -> Any:
        def back(cost: Array, _: None) -> Any:
            gain = jnp.linalg.solve(jnp.eye(2) + b.T @ cost @ b, b.T @ cost @ a)
            return jnp.eye(6) + a.T @ cost @ (a - b @ gain), gain

        return lax.scan(back, jnp.eye(6), length=60)[1]

    return Work(gains, (normal(6, 6) / 3, normal(6, 2)))


@TABLE.row("RK4, 1,024 Lorenz systems")
def _lorenz() -> Work:
    def slope(state: Array) -> Array:
        x, y, z = state.T
        return jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], -1)

    def advance(_: int, state: Array, step: float = 0.002) -> Array:
        a = slope(state)
        b = slope(state + step / 2 * a)
        c = slope(state + step / 2 * b)
        return state + step / 6 * (a + 2 * b + 2 * c + slope(state + step * c))

    return Work(lambda states: lax.fori_loop(0, 50, advance, states), (normal(1024, 3),))


@TABLE.row("Wave equation, 200 x 200")
def _waves() -> Work:
    def advance(_: int, heights: Any) -> Any:
        now, before = heights
        around = sum(jnp.roll(now, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return around / 4 + now - before, now

    return Work(lambda u: lax.fori_loop(0, 150, advance, (u, u))[0], (normal(200, 200),))


@TABLE.row("Gravity of 300 bodies")
def _gravity() -> Work:
    def potential(x: Array) -> Array:
        return -lax.rsqrt(0.1 + jnp.square(x[:, None] - x).sum(-1)).sum() / len(x)

    def leap(_: int, state: Any) -> Any:
        x = state[0] + 0.01 * state[1]
        return x, state[1] - 0.01 * jax.grad(potential)(x)

    return Work(lambda *state: lax.fori_loop(0, 30, leap, state), tuple(normal(2, 300, 3)))


@TABLE.row("Allen-Cahn by FFTs, 192 x 192, float64", x64=True)
def _spectral() -> Work:
    damping = np.exp(-9 * (np.fft.fftfreq(192)[:, None] ** 2 + np.fft.rfftfreq(192) ** 2))

    def advance(_: int, u: Array) -> Array:
        return jnp.fft.irfft2(damping * jnp.fft.rfft2(u + 0.1 * (u - u**3)))

    return Work(lambda u: lax.fori_loop(0, 25, advance, u), (normal(192, 192, dtype=float) / 3,))


@TABLE.row("A spectrogram")
def _spectrogram() -> Work:
    def decibels(sound: Array) -> Array:
        return 10 * jnp.log10(1e-4 + abs(jax.scipy.signal.stft(sound, nperseg=512)[2]) ** 2)

    return Work(decibels, (normal(2**17),))


@TABLE.row("Special functions, float64", x64=True)
def _special() -> Work:
    def evaluate(x: Array) -> Any:
        simple = special.gammaln, special.digamma, special.i1e, special.erfc
        return [f(x) for f in simple], special.gammaincc(3.5, x), special.betainc(x, 2.0, 0.4)

    return Work(evaluate, (0.2 + 3 * abs(normal(16_000, dtype=float)),))


@TABLE.row("The gradient of 60 `expm`, complex128", x64=True)
def _pulses() -> Work:
    def transfer(pulses: Array, drift: Array, drive: Array) -> Array:
        def evolve(state: Array, pulse: Array) -> Any:
            generator = drift + pulse * drive
            return jax.scipy.linalg.expm(generator - generator.conj().T) @ state, None

        return abs(lax.scan(evolve, jnp.eye(12, dtype=complex)[0], pulses)[0][-1])

    return Work(
        jax.grad(transfer), (normal(60, dtype=float), *normal(2, 12, 12, dtype=complex) / 20)
    )


@TABLE.row("Conjugate gradients on a sparse graph")
def _smoothing() -> Work:
    def smooth(weights: Array, edges: Array, signal: Array) -> Any:
        graph = sparse.BCOO((weights, edges), shape=(len(signal),) * 2)
        return jax.scipy.sparse.linalg.cg(lambda x: 20 * x + graph @ x + x @ graph, signal)[0]

    return Work(smooth, (normal(64_000), integers(8000, 64_000, 2), normal(8000)))


@TABLE.row("A loop that changes a little of a large array")
def _q_learning() -> Work:
    def learn(table: Array, moves: Array) -> Any:
        def update(table: Array, move: Array) -> Any:
            target = 1 + 0.9 * table[move[1]].max()
            return table.at[move[0], move[2] % 8].add(0.1 * target), None

        return lax.scan(update, table, moves)[0]

    return Work(learn, (normal(10_000, 8), integers(10_000, 2000, 3)))
