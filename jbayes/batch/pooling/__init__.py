"""The posterior of the parameters that a table's sections share, with every section integrated out."""

from jbayes.batch.pooling.solving import pooled

__all__ = ["pooled"]
