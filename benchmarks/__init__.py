"""Speed and accuracy against other tools. `python -m benchmarks --help` lists the measurements."""
