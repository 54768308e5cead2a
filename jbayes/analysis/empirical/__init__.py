"""Empirical Bayes: the prior under which the whole network's data are most probable."""

from jbayes.analysis.empirical.learning import LearnedPrior, empirical_bayes

__all__ = ["LearnedPrior", "empirical_bayes"]
