"""Servers that are reached over SSH: by asyncssh where it would act as `ssh` does, and otherwise by `ssh`."""

import warnings

warnings.filterwarnings("ignore", module=r"asyncssh\.crypto\..*")
