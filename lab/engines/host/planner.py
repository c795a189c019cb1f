"""A child of the fork server that plans a run, so that its launcher need not load torch as well.

reports: {say: text}; {ready: true} after the checks; {refused: why}, for bad input
"""

import base64
import gc
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from waflnet.core.errors import InputError
from waflnet.core.storage.folder import RunFolder
from waflnet.engines.host.channel import Fields
from waflnet.engines.host.child import die_with


def plan_run(order: Fields, pipe: Connection, report: Callable[..., None], parent: int) -> NoReturn:
    """The folder to write comes through the pipe. After any other error, the launcher plans for itself."""
    die_with(parent)
    sys.path += [entry for entry in order["path"] if entry not in sys.path]
    with suppress(Exception):
        from waflnet.planning.planner import prepare_run

        gc.freeze()
        gc.enable()
        try:
            made = prepare_run(
                pickle.loads(base64.b64decode(order["prepare"])), lambda text: report(say=text)
            )
            report(ready=True)
            made.write(RunFolder(Path(pipe.recv())))
            report(ready=True)
        except InputError as error:
            report(refused=str(error))
    os._exit(0)
