"""The `dimsight` command."""

import signal
import sys

from dimsight import _native


def main() -> int:
    # Python's SIGINT handler would defer Ctrl-C until the native call returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return 0 if _native.main(sys.argv) else 1


if __name__ == "__main__":
    sys.exit(main())
