import subprocess
import sys

import pytest


@pytest.mark.slow
def test_importing_the_package_does_not_load_numpy():
    program = "import sys, agentpatterns; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
