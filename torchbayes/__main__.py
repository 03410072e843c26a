"""`python -m torchbayes`, which is also how torchrun starts it."""

from torchbayes.cli import main

if __name__ == "__main__":
    main()
