import threading
from concurrent.futures import ThreadPoolExecutor

from examples.storage import all_items, open_storage

PROGRAMS = 3


def test_programs_that_start_at_once_on_a_new_database_all_open_it(tmp_path):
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
                assert len(all_items(storage["store"], ("present",))) == PROGRAMS
