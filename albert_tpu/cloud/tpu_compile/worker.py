"""The compiler's process: `python -m ... GENERATION PROGRAM_FILE ANSWER_FILE`.

It has a process of its own because libtpu holds another copy of XLA than TensorFlow's, and aborts
on what it dislikes. Compiling a ready program takes private names of JAX, hence the exact pin.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

# The smallest slices: a replica's program is the same in a larger one. Megacore joins a chip's
# two cores into one replica.
_SLICES = {
    "v2": ("v2:2x2", "default"),
    "v3": ("v3:2x2", "default"),
    "v4": ("v4:2x2x1", "megacore"),
    "v5e": ("v5e:2x2", "default"),
    "v5p": ("v5p:2x2x1", "megacore"),
    "v6e": ("v6e:2x2", "default"),
}
_COPY = re.compile(r"mhlo\.copy (\S+)(?: \{.*?\})? : (tensor<\w*>)")


def in_stablehlo(program: str) -> str:
    """TensorFlow leaves one operation outside it, the copy. A reshape to the same shape is one."""
    return _COPY.sub(r"stablehlo.reshape \1 : (\2) -> \2", program)


def _compile(generation: str, program: str) -> dict[str, Any]:
    import jax
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client
    from jax._src.lib.mlir import ir
    from jax.experimental import topologies

    name, cores = _SLICES[generation]
    device: Any = topologies.get_topology_desc(name, "tpu", chip_config_name=cores).devices[0]
    options = compiler.get_compile_options(num_replicas=1, num_partitions=1)
    with mlir.make_ir_context():
        module = ir.Module.parse(in_stablehlo(program))
        try:
            executable = device.client.compile(module, xla_client.DeviceList((device,)), options)
        except jax.errors.JaxRuntimeError as error:
            return {"error": str(error)}
    sizes, cost = executable.get_compiled_memory_stats(), executable.cost_analysis()
    # Each call that splits or joins an int64 is of unknown cost, and counts as -1 s in the sum.
    unknown = executable.hlo_modules()[0].to_string().count('custom_call_target="X64')
    data = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
    return {
        "needed_bytes": data + sizes.temp_size_in_bytes + sizes.generated_code_size_in_bytes,
        "flops": cost["flops"],
        "bytes_moved": cost["bytes accessed"],
        "argument_bytes": sizes.argument_size_in_bytes,
        "temporary_bytes": sizes.temp_size_in_bytes,
        "optimal_seconds": cost.get("optimal_seconds", 0) + unknown,
    }


if __name__ == "__main__":
    _, tpu_generation, program_file, answer_file = sys.argv
    answer = _compile(tpu_generation, Path(program_file).read_text("utf-8"))
    Path(answer_file).write_text(json.dumps(answer))
