"""The entry point: how the program ends, whatever happens to it."""

import os
import signal
import sys
import warnings


def _fail(message: str) -> None:
    from separatrix.cli.terminal import warn

    warn(message, "Error")
    raise SystemExit(1)


def run() -> None:
    # Python's own handler waits for native code to return. Only a write needs cleaning up
    # after, and `terminal.writing` sees to that.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from separatrix.cli.commands import app
    from separatrix.cli.flags import with_order_attached
    from separatrix.cli.terminal import warn
    from separatrix.errors import MissingExtraError

    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Importing polars installs a handler.
    warnings.showwarning = lambda message, *_, **__: warn(str(message), "Warning")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(with_order_attached(sys.argv[1:]), prog_name="separatrix")
        finally:
            sys.stdout.flush()
    except (ValueError, MissingExtraError, TimeoutError) as error:
        _fail(str(error))
    except MemoryError:
        _fail("There is not enough memory for this data and model.")
    except OSError as error:
        if error.filename is None:  # Standard output failed, and exit would flush it again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            _fail(f"{error.filename or 'Output'}: {error.strerror}." if error.errno else str(error))
