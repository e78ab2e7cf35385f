"""The `albert-tpu` program."""

import gc
import sys

from albert_tpu.commands import main

# Importing TensorFlow and building a graph make millions of objects, and at its usual pace the
# collector would go over them again and again.
OBJECTS_PER_COLLECTION = 200_000


def run() -> None:
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    sys.exit(main())


if __name__ == "__main__":
    run()
