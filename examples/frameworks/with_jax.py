"""Train a linear classifier in JAX on a dataset with `image` and `label`.

python with_jax.py DATASET
"""

import sys

import jax
import jax.numpy as jnp

from shardwright.reader import read_batches


def logits(weights: dict, images: jax.Array) -> jax.Array:
    return images.reshape(len(images), -1) / 255 @ weights["kernel"] + weights["bias"]


def loss(weights: dict, batch: dict) -> jax.Array:
    return -jnp.mean(
        jax.nn.log_softmax(logits(weights, batch["image"])), where=batch["label"][:, None] == jnp.arange(10)
    )


@jax.jit
def step(weights: dict, batch: dict) -> dict:
    return jax.tree.map(lambda value, slope: value - 0.1 * slope, weights, jax.grad(loss)(weights, batch))


def main(dataset: str) -> None:
    weights = {"kernel": jnp.zeros((28 * 28, 10)), "bias": jnp.zeros(10)}
    # Without its remainder every batch has one shape, so `step` is compiled once. To resume, pass `start_step`.
    for batch in read_batches(dataset, batch_size=128, shuffle_seed=0, epochs=3, drop_remainder=True):
        weights = step(weights, batch)
    dev = read_batches(dataset, "dev", batch_size=1000)
    right = jnp.concatenate([logits(weights, batch["image"]).argmax(axis=1) == batch["label"] for batch in dev])
    print(f"dev accuracy {right.mean():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
