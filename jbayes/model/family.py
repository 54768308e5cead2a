"""What a ready model can tell the engines."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jaxtyping import Bool, Float
from numpyro.distributions import Distribution

from jbayes._jax.traces import Traced
from jbayes.model.section import Row, Section
from jbayes.model.sharing import AllPriors, Numbers, Prior, Priors
from jbayes.priors.mixtures import RegressionMixture, mixture
from jbayes.priors.normal_inverse_gamma import NormalInverseGamma

if TYPE_CHECKING:
    from jbayes.model.beliefs import Model

MAX_DIMENSION = 8  # with more coordinates than this, "auto" is NUTS and not quadrature
AGE = "age so far"  # in a new row of a lifetime model, the age that the unit is known to have reached

Origin = tuple[str, dict[str, object]]  # the function that made a model, and its arguments
# A prior as the user states it: a dict by parameter or, for some ready models, one object for all the parameters.
StatedPrior: TypeAlias = Priors | Distribution | NormalInverseGamma | RegressionMixture
_Column = TypeVar("_Column", Array, np.ndarray)


@dataclass(frozen=True)
class Family:
    """What a ready model knows beyond its likelihood. Subclasses are frozen, so equal ones share compiled programs."""

    is_ready: ClassVar[bool] = True  # it names its own parameters, and has one number a row in each column
    can_be_compiled: ClassVar[bool] = True
    most_dimensions: ClassVar[int] = MAX_DIMENSION  # for quadrature

    @property
    def origin(self) -> Origin | None:
        """For `repr`, which shows the response and the prior apart."""
        return None

    @property
    def workable_length(self) -> int:
        """A number of rows on which the likelihood is known to run."""
        return 1

    @property
    def is_unpadded(self) -> bool:
        """Whether its joint likelihood must be shown a section's real rows and no others."""
        return False

    @property
    def known_modes(self) -> tuple[Float[np.ndarray, "modes dimension"], np.ndarray] | None:
        """Modes that a search is told of, since it might miss them: their positions and Cholesky factors."""
        return None

    def verify(self, model: "Model", rows: Mapping[str, np.ndarray]) -> None:
        """Raise if the traced model is not what its author meant, on the real rows of one section."""

    def traced(
        self, of_a_number: Callable[..., Traced], of_a_row: Callable[..., Traced], row: Mapping[str, ShapeDtypeStruct]
    ) -> "Family":
        """With any functions of the user's replaced by of_a_number(function) or of_a_row(function, *examples)."""
        return self

    def under(self, stated: StatedPrior) -> "Family":
        """The family of the same model under another prior."""
        return self

    def sharing(self, names: tuple[str, ...]) -> "Family":
        """The family of the same model, when these are its shared parameters."""
        return self

    def joint_total(self, terms: Array, mask: Bool[Array, " rows"]) -> Float[Array, ""]:
        """A section's log likelihood, from what its `log_joint_likelihood` gave."""
        if terms.size != 1:
            raise ValueError(f"log_joint_likelihood must give one number, not an array of shape {terms.shape}.")
        return jnp.where(mask.any(), terms.sum(), 0)

    def priors(self, stated: StatedPrior) -> Priors:
        """One prior for each parameter, from the prior as the user stated it."""
        return stated  # type: ignore[return-value]  # `check_priors` refuses any but a dict

    @staticmethod
    def select(stated: StatedPrior, *names: str) -> dict[str, Prior]:
        """The stated priors in the family's order, after checking that they are for exactly these parameters."""
        is_superset = isinstance(stated, AllPriors) and set(stated) > set(names)
        if not isinstance(stated, Mapping) or not (set(stated) == set(names) or is_superset):
            found = list(stated) if isinstance(stated, Mapping) else stated
            raise ValueError(f"This model's prior is a dict for exactly {list(names)}, not {found!r}.")
        return {name: stated[name] for name in names}

    def linear(self, stated: StatedPrior) -> Sequence[str]:
        """The parameters that can be integrated out under this prior."""
        return ()

    def conjugate(self, stated: StatedPrior) -> Any:
        """The prior in the form that `update` takes, or None if it has no closed form.

        The form is (weights, stacked components) for a mixture, and else (None, prior).
        """
        return None

    def update(self, model: "Model", prior: Any, section: Section) -> Any:
        """The conjugate engine's `Update` of one component of what `conjugate` gave."""
        raise NotImplementedError

    def forecast(self, posterior: Any, row: Row) -> Any:
        """The exact predictive distribution under one updated component, where it is known."""
        return None

    def closed_terms(
        self, stated: StatedPrior, section: Section, law: Any, weight: str | None = None
    ) -> dict[str, Array]:
        """The numbers of a posterior that has the prior's own form. `weight` is the model's."""
        return law.closed_form().terms()

    def as_prior(self, stated: StatedPrior, section: Section, law: Any, weight: str | None = None) -> StatedPrior:
        """A posterior that has the prior's own form, stated as that prior was."""
        parts = [law.closed_form().part(k).as_prior() for k in range(len(law.closed_form().weights))]
        found = parts[0] if len(parts) == 1 else mixture(parts, law.weights)
        return dict.fromkeys(stated, found) if isinstance(stated, Mapping) else found

    def reference(self, priors: Priors) -> StatedPrior | None:
        """A prior under which the data speak alone, or None for the usual one."""
        return None

    @property
    def jeffreys_powers(self) -> Mapping[str, float]:
        """Parameters whose Jeffreys prior is known to be θ to this power, which spares deriving it."""
        return {}

    @property
    def optional(self) -> tuple[str | None, ...]:
        """The columns in which an empty cell has a meaning."""
        return ()

    @property
    def age_column(self) -> str | None:
        """The column that gives a new row its `AGE`, if the row has it."""
        return None

    @property
    def is_memoryless(self) -> bool:
        """Whether the life that is left is the same at any `AGE`."""
        return False

    def is_silent(self, columns: Mapping[str, Numbers], response: str) -> Numbers:
        """Which rows record nothing, in NumPy or JAX arrays."""
        return columns[response] != columns[response]

    def outcomes(self, columns: Mapping[str, Numbers]) -> Sequence[Numbers]:
        """What rows record besides the response."""
        return ()

    def is_possible(self, row: Row) -> Array | bool:
        """False for a row that no parameters could give."""
        return True

    def predictive(self, p: Mapping[str, Array], row: Row) -> Distribution | None:
        """The distribution of a new response, where the likelihood is not it."""
        return None

    def predictive_moments(self, priors: Priors) -> Array | int:
        """How many of the predictive mean and variance can exist under these priors."""
        return 2


@dataclass(frozen=True)
class OwnModel(Family):
    """A model of the user's, of which nothing more is known."""

    is_ready: ClassVar[bool] = False


def as_age(values: _Column, empty: float, xp: ModuleType) -> _Column:
    """Values for `AGE`: `empty` in place of a missing one, and NaN in place of an impossible one."""
    return xp.where(xp.isnan(values), empty, xp.where((values >= 0) & (values < xp.inf), values, xp.nan))
