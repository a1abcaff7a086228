import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent

collect_ignore_glob = [] if sys.platform == "linux" else ["test_exec.py", "test_clients.py"]


@pytest.fixture(scope="session")
def clients(tmp_path_factory):
    """The command of each client."""
    binary = tmp_path_factory.mktemp("client") / "client"
    flags = "-O2", "-Wall", "-Werror", "-D_FILE_OFFSET_BITS=64"
    subprocess.run(["cc", *flags, "-o", binary, HERE / "client.c"], check=True)
    return {"c": [str(binary)], "ctypes": [sys.executable, str(HERE / "client.py")]}
