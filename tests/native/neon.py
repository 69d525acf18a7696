"""`make arm` runs this on its build: the loops must be NEON code, with their sums in registers."""

import re
import subprocess
import sys
from pathlib import Path

# The matrix product keeps 24 sums. exp and log are left to the compiler, which must vectorise them.
LEAST_REGISTERS = {"linalg": 24, "dense_products": 24, "losses": 4, "kernels": 2}


def accumulators(library, lanes):
    """The most registers that any one function gathers vector products in."""
    command = ["aarch64-linux-gnu-objdump", "--disassemble", library]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    pattern = rf"fml[as]\tv(\d+)\.{lanes}"
    return max(len(set(re.findall(pattern, function))) for function in listing.split("\n\n"))


if __name__ == "__main__":
    for module, least in LEAST_REGISTERS.items():
        (library,) = Path(sys.argv[1]).glob(f"separatrix/native/_portable/{module}.*so")
        for lanes in ("2d", "4s"):
            count = accumulators(library, lanes)
            print(f"{module}: {count} registers of shape {lanes}")
            if count < least:
                sys.exit(f"That is fewer than {least}.")
