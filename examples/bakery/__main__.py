from examples._command import run
from examples.bakery.chat import main

run(main)
