"""`python -m runwatch.cli`, which a forced command runs, as it can give Python options."""

from runwatch.cli.main import main

if __name__ == "__main__":
    main()
