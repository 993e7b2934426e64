"""FedCVD's two-layer LSTM, which reads a whole signal and classifies from its last state."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from fedjax_cvd.models.layers import Dense, Shape, fan_in_uniform, require_rank

Layer = dict[str, jax.Array]
State = tuple[jax.Array, jax.Array]  # The output and the cell.


def _advance(layer: Layer, state: State, x: jax.Array) -> State:
    output, cell = state
    gates = (
        x @ layer["input_kernel"] + output @ layer["state_kernel"] + layer["input_bias"] + layer["state_bias"]
    )
    admit, forget, candidate, emit = jnp.split(gates, 4, -1)
    cell = nn.sigmoid(forget) * cell + nn.sigmoid(admit) * jnp.tanh(candidate)
    return nn.sigmoid(emit) * jnp.tanh(cell), cell


class LSTM(nn.Module):
    outputs: int
    width: int = 256

    @nn.compact
    def __call__(self, signals: jax.Array) -> jax.Array:
        first, second = self._layer("first", signals.shape[-1]), self._layer("second", self.width)

        def step(states: tuple[State, State], x: jax.Array) -> tuple[tuple[State, State], None]:
            lower = _advance(first, states[0], x)
            return (lower, _advance(second, states[1], lower[0])), None

        rest = (jnp.zeros((len(signals), self.width), signals.dtype),) * 2
        # The gradient recomputes the gates: kept for 5,000 steps, they would take gigabytes.
        (_, upper), _ = jax.lax.scan(
            jax.checkpoint(step, prevent_cse=False), (rest, rest), signals.swapaxes(0, 1)
        )
        return Dense(self.outputs)(upper[0])

    def _layer(self, name: str, inputs: int) -> Layer:
        """Two biases, as in PyTorch. Their sum moves twice as fast as a single one would."""
        gates = 4 * self.width
        shapes = {
            "input_kernel": (inputs, gates),
            "state_kernel": (self.width, gates),
            "input_bias": (gates,),
            "state_bias": (gates,),
        }
        return {
            part: self.param(f"{name}_{part}", fan_in_uniform(self.width), shape)
            for part, shape in shapes.items()
        }


def lstm(input_shape: Shape, outputs: int) -> nn.Module:
    """Two LSTM layers of width 256, for signals."""
    require_rank(input_shape, 2)
    return LSTM(outputs)
