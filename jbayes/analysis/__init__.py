"""What is built on fits: comparison, sensitivity, survival, plots and learned priors."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plots", "survival"])
