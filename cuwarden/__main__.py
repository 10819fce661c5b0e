"""`python -m cuwarden`."""

from cuwarden.cli import main

if __name__ == "__main__":
    main()
