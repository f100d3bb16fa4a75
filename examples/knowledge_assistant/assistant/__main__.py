import sys

from assistant.app import build
from assistant.cli import main

sys.exit(main(sys.argv[1:], build))
