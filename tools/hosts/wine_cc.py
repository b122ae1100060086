"""A C compiler for programs under Wine 8, where Zig does not run. It hands over to Linux's Zig.

Wine can start a program of Linux's, but cannot wait for it. So the outcome comes back in files.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SECONDS = 600


def on_linux(word: object) -> str:
    drives = f"{os.environ['LINUX_DRIVES']}/"
    return re.sub(r"([A-Z]):(?=/)", lambda x: drives + x[0].lower(), str(word).replace("\\", "/"))


with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    script, log, status = (Path(folder, name) for name in ("script", "log", "status"))
    # Wine keeps its TMP and TEMP from Linux's programs, but passes on TMPDIR as a path of Windows.
    compiler = f"env -u TMPDIR {os.environ['LINUX_CC']}"
    command = f"{compiler} {shlex.join(map(on_linux, sys.argv[1:]))}"
    here, to_log, to_status = (shlex.quote(on_linux(x)) for x in (Path.cwd(), log, status))
    script.write_bytes(f"cd {here} && {command} >{to_log} 2>&1; echo $? >{to_status}".encode())
    subprocess.run(["start.exe", "/unix", "/bin/sh", on_linux(script)], check=True)
    deadline = time.monotonic() + SECONDS
    while not (status.exists() and status.read_text()):
        if time.monotonic() > deadline:
            sys.exit(f"The compiler has not answered in {SECONDS} s.")
        time.sleep(0.1)
    sys.stderr.buffer.write(log.read_bytes())
    sys.exit(int(status.read_text()))
