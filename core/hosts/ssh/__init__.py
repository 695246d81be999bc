"""The way to an engine over SSH. Importing its modules loads asyncssh, which is slow."""

import warnings

warnings.filterwarnings("ignore", module=r"asyncssh\.crypto\..*")
