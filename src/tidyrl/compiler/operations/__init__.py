"""torch's functions, in the compiler's own operations. Importing this fills `table.OPERATIONS`."""

from tidyrl.compiler.operations import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    images,
    indexing,
    layers,
    losses,
    shapes,
    statistics,
)
