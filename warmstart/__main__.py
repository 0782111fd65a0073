"""`python -m warmstart` is the `warmstart` command."""

from warmstart._cli import main

if __name__ == "__main__":
    main()
