"""A pseudo-terminal for a program to write to."""

import contextlib
import os
import pty
import subprocess
import termios


@contextlib.contextmanager
def on_terminal(command, columns=80, term="xterm"):
    """Gives the process, and the terminal's other end."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    with subprocess.Popen(command, env={**os.environ, "TERM": term}, **streams) as process:
        os.close(theirs)
        try:
            yield process, ours
        finally:
            process.kill()
            os.close(ours)


def read_until(terminal, words=None):
    """What is written until `words` appear, or else until the program ends."""
    written = b""
    with contextlib.suppress(OSError):  # how Linux says that the program has gone
        while words is None or words.encode() not in written:
            written += os.read(terminal, 1 << 16)
    return written.decode(errors="replace")


def screen(written):
    """The lines that stay visible, if only returns and "erase to the end" move the cursor."""
    lines = []
    for line in written.split("\n"):
        shown = ""
        for stroke in line.split("\r"):
            before, erase, after = stroke.rpartition("\x1b[K")
            shown = before + after if erase else stroke + shown[len(stroke) :]
        lines.append(shown)
    return lines
