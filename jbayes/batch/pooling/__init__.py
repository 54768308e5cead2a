"""The posterior of the parameters that a table's sections share, with every section integrated out."""

from jbayes.batch.pooling.outer import as_fitted
from jbayes.batch.pooling.solving import pooled
from jbayes.batch.pooling.unseen import with_unseen

__all__ = ["as_fitted", "pooled", "with_unseen"]
