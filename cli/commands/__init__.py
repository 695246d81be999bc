"""The commands, in a file for each subject. A file is loaded only when one of its commands is used."""
