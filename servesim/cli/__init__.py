"""The command line: parse, call, print. Commands import the library only when they run."""

import atexit
import gc
import os

# These suit a whole process, so the library leaves them alone. They must precede other imports.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its threads would only spin.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own holds 20 MiB more.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # Finding them reads every package.
gc.set_threshold(10_000)  # Imports make many objects and no garbage.
atexit.register(gc.freeze)  # Nor need they be searched for cycles on the way out.
