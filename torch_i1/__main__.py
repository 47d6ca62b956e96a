import sys

from torch_i1.cli import main

if __name__ == "__main__":
    sys.exit(main())
