"""With DIMWISE_TEST_SERVER set to a command, that process runs the kernels. See tests/remote."""

import ctypes
import os
import shlex
import subprocess

import cpu_kernels

COMMAND = os.environ.get("DIMWISE_TEST_SERVER")

if COMMAND:
    server = subprocess.Popen(shlex.split(COMMAND), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    client = ctypes.CDLL(os.environ["DIMWISE_TEST_CLIENT"])
    client.connect_kernels.restype = ctypes.c_void_p
    kernels = client.connect_kernels(server.stdin.fileno(), server.stdout.fileno())
    cpu_kernels.substitute(kernels)
