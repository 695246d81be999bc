"""Lists and copies the files of a target, by `sh` scripts that run there as any command would.

Where no script can run, the engine reads and writes the files instead.
"""
