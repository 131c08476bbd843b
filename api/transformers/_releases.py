"""The releases of transformers whose private methods are known to be as `Trainer` expects."""

import importlib
import re

# Keep setup.cfg and the docs in step. Raise it once tests/api/test_trainer.py passes on a new one.
OLDEST, NEWEST = (5, 3), (5, 27)

_INSTALL = "Run `pip install 'blobnet[transformers]'`."


def require_a_tested_one() -> None:
    for needed in ("transformers", "torch", "accelerate"):
        try:
            importlib.import_module(needed)
        except ModuleNotFoundError as error:
            if error.name != needed:
                raise
            message = f"blobnet.transformers needs {needed}. {_INSTALL}"
            raise ModuleNotFoundError(message, name=needed) from None
    version = importlib.import_module("transformers").__version__
    if not OLDEST <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST:
        raise ImportError(
            "blobnet.transformers overrides private methods, and has been tested with transformers "
            f"{OLDEST[0]}.{OLDEST[1]} to {NEWEST[0]}.{NEWEST[1]}, but this is {version}. {_INSTALL}"
        )
