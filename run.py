"""The command line, from a checkout. Once installed, the same program is `torchbayes`."""

from torchbayes.cli import main

if __name__ == "__main__":
    main()
