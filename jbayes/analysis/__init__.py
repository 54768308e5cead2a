"""What is built on fits: comparison, sensitivity, survival, plots and learned priors."""
