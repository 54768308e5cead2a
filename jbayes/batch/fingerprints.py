"""How a saved fit recognises its model.

A function cannot be saved or compared, but its values can. The *fingerprint* is the log prior and the log likelihood at
some fixed points.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from jbayes._jax import host
from jbayes.batch.workload import Workload
from jbayes.engines.conjugate import Conjugate
from jbayes.engines.contract import Engine, Report
from jbayes.engines.search.scans import prior_points
from jbayes.model.beliefs import Model
from jbayes.model.density import Density
from jbayes.model.section import Section
from jbayes.model.space import Space, assemble, elements
from jbayes.numerics import sobol
from jbayes.numerics.trees import take
from jbayes.priors.dependent import resolve
from jbayes.priors.spread import elementwise

_SECTIONS, _POINTS = 64, 48  # across the prior
_HUGE = 1e6  # far out, terms of a log density cancel, and no two machines need agree on one that is larger
_NEAR_UNDERFLOW = -700  # an underflow gives -inf on one machine, and some hundreds below zero on another


def of(workload: Workload, report: Report) -> dict[str, np.ndarray]:
    """The fingerprint at three points of every section's posterior, and at many across the priors of a few."""
    points = workload.run(_across_the_prior, Conjugate(), _few(workload), work=_POINTS)
    found = {"fingerprint": _in_the_posterior(workload, report)}
    return found if points is None else found | {"prior_points": points, "at_prior_points": _at(workload, points)}


def mismatch(workload: Workload, report: Report, saved: Mapping[str, np.ndarray]) -> str | None:
    """The part of the model that is not as it was, if any. Early files have no points across the prior."""
    found = _in_the_posterior(workload, report)
    same = np.isclose(found, saved["fingerprint"], rtol=1e-9, atol=1e-7, equal_nan=True).all(axis=0)
    if "prior_points" in saved:
        both = np.stack([_at(workload, saved["prior_points"]), saved["at_prior_points"]])
        both = np.clip(np.nan_to_num(both, nan=-_HUGE), -_HUGE, _HUGE)
        is_underflow = (both.max(axis=0) < _NEAR_UNDERFLOW) & (both.min(axis=0) == -_HUGE)
        same &= (np.isclose(both[0], both[1], rtol=1e-6, atol=1e-6) | is_underflow).all((0, 1))
    if same.all():
        return None
    has_same_prior = same[0]
    return "likelihood" if has_same_prior else "prior"


def _few(workload: Workload) -> np.ndarray:
    return np.arange(0, len(workload), len(workload) // _SECTIONS + 1)


def _at(workload: Workload, points: np.ndarray) -> np.ndarray:
    return workload.run(_log_terms, Conjugate(), _few(workload), lambda members: points[members], work=_POINTS)


def _in_the_posterior(workload: Workload, report: Report) -> np.ndarray:
    def points(members: np.ndarray) -> np.ndarray:
        mean, quantiles = take((report.mean, report.quantiles), members)
        quantiles[..., 1] = np.where(np.isfinite(mean), mean, quantiles[..., 1])  # a mean stays on a simplex
        return np.where(np.isfinite(quantiles), quantiles, 0.5)

    found = workload.run(_log_terms, Conjugate(), np.arange(len(workload)), points, work=16)
    if found is None:
        return np.empty((0, 2))
    return np.sum(np.where(np.isfinite(found), found, 0) * np.array([[0.7], [1.0], [1.9]]), axis=1)


def _across_the_prior(engine: Engine, model: Model, section: Section, own: None, shared: None) -> Array:
    space = Space(model.priors(section.attributes))
    z = sobol.scattered(_POINTS, space.dimension) * np.resize([1.0, 2.0], _POINTS)
    return host.vmap(lambda u: jnp.stack(elements(space.constrain(u)[0], space.shapes)), 1, 1)(prior_points(space, z))


def _log_terms(engine: Engine, model: Model, section: Section, points: Array, shared: None) -> Array:
    """The log prior, with a term for its bounds, and the log likelihood, at each column of `points`."""
    space = Density(model, section).space

    def terms(values: Array) -> Array:
        p, log_prior = model.with_known_values(assemble(values, space.shapes)), jnp.zeros(())
        for name, stated in {**model.shared, **space.priors}.items():
            prior = resolve(stated, p)
            bounds = (getattr(elementwise(prior.support), end, -1.0) for end in ("lower_bound", "upper_bound"))
            log_prior += jnp.sum(prior.log_prob(p[name])) + sum(jnp.sum(jnp.arctan(bound)) for bound in bounds)
        return jnp.stack([log_prior, model.log_likelihood(p, section)])

    return host.vmap(terms, 1)(points)
