"""A pseudo-terminal for a program under test."""

import os
import pty
import select


class Terminal:
    """Give `device` to the program."""

    def __init__(self):
        self._master, self.device = pty.openpty()
        self._unread = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._master)
        os.close(self.device)

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, text):
        """Waits for `text`, and returns all that was shown before it."""
        while text not in self._unread:
            assert select.select([self._master], [], [], 60)[0], self._unread
            self._unread += os.read(self._master, 65536).decode()
        before, _, self._unread = self._unread.partition(text)
        return before
