"""`python -m symgd` is the `symgd` command."""

from symgd.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
