from examples._command import run
from examples.retail_support.chat import main

run(main)
