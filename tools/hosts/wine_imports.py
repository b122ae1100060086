"""`wine_imports.py FOLDER` frees the programs there of two functions that Wine 8 lacks.

They only keep memory out of crash dumps, so a function that does nothing can take their place.
"""

import sys
from pathlib import Path

MISSING = b"WerRegisterExcludedMemoryBlock", b"WerUnregisterExcludedMemoryBlock"

for path in Path(sys.argv[1], "_runtime_libs").iterdir():
    if path.suffix in (".exe", ".pyd"):
        data = path.read_bytes()
        for name in MISSING:
            data = data.replace(name, b"GetLastError".ljust(len(name), b"\0"))
        path.write_bytes(data)
