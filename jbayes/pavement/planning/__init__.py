"""Choose works within a budget."""
