import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from examples.help_desk import storage as help_desk
from examples.retail_support import storage as retail_support

PROGRAMS = 3


@pytest.mark.parametrize("open_storage", [help_desk.open_storage, retail_support.open_storage])
def test_programs_that_start_at_once_on_a_new_database_all_open_it(tmp_path, open_storage):
    together = threading.Barrier(PROGRAMS, timeout=60)

    def sign_in(address, name):
        together.wait()
        with open_storage(address) as storage:
            storage["store"].put(("present",), name, {})

    with ThreadPoolExecutor(PROGRAMS) as pool:
        for address in (str(tmp_path / f"{number}.db") for number in range(10)):
            for program in [pool.submit(sign_in, address, str(n)) for n in range(PROGRAMS)]:
                program.result()
            with open_storage(address) as storage:
                assert len(storage["store"].search(("present",))) == PROGRAMS
