"""Process 1 of a PID namespace: runs a command, reaps every orphan, and ends with the command."""

import os
import subprocess
import sys

if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("This is not a new PID namespace, so the command was not run.")
    os.setsid()  # a signal to a process group would otherwise reach its members outside the namespace
    command = subprocess.Popen(sys.argv[1:])
    while (ended := os.wait())[0] != command.pid:
        pass
    os._exit(1 if ended[1] else 0)
