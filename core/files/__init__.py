"""Lists and copies the files of a target, by scripts that run there as any command would."""
