"""Hosts that are reached over SSH: by asyncssh where that would act as `ssh` does, and otherwise by `ssh`.

`host.py` is the way in. `pool.py` holds a server's connections, which `dialer.py` uses to reach the engine.
"""

import warnings

warnings.filterwarnings("ignore", module=r"asyncssh\.crypto\..*")
