"""Where a program that is being traced will run."""

import jax


def default_device() -> "jax.Device | str | None":
    """What `jax.default_device` has set: a device, a platform's name, or None."""
    return jax.default_device.value


def on_cpu() -> bool:
    device = default_device()
    return (jax.default_backend() if device is None else getattr(device, "platform", device)) == "cpu"
