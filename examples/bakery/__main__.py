from examples.bakery.chat import main
from examples.bakery.terminal import run

run(main)
