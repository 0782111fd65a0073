"""Run a Python script or module, then write the process's own peak memory to a file.

Arguments: that file, then `SCRIPT` or `-m MODULE`, then their arguments.
The parent cannot tell: the ru_maxrss of a child starts at the peak of the process that forked it.
"""

import runpy
import sys

_, result, *sys.argv = sys.argv
try:
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
finally:
    with open("/proc/self/status") as status, open(result, "w") as out:
        out.write(status.read().split("VmHWM:")[1].split()[0])
