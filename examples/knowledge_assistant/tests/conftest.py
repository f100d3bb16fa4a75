import sys
from pathlib import Path

# The assistant is a folder to copy, not a package to install.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
