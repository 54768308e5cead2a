"""`python -m jbayes` is the `jbayes` command."""

from jbayes.cli import start

if __name__ == "__main__":
    start()
