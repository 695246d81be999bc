"""Runs the command line as `python -m runwatch.cli`, which lets an SSH key's command give Python options."""

from runwatch.cli.main import main

if __name__ == "__main__":
    main()
