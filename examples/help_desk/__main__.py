from examples._command import run
from examples.help_desk.chat import main

run(main)
