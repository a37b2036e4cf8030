from .chat import main
from .command import run

run(main)
