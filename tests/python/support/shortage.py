"""Steering tests/shortage/shortage.c in another process."""

import ctypes
import mmap

COUNTERS = ["n_demands", "first_refused", "n_to_refuse", "n_refused", "n_held", "notes_callers"]
ALL_LATER = 2**62


class Shortage(ctypes.Structure):
    _fields_ = [*((name, ctypes.c_int64) for name in COUNTERS), ("callers", ctypes.c_uint64 * 2**18)]

    @classmethod
    def at(cls, path):
        """For a process that gets `path` as SHORTAGE_FILE."""
        with open(path, "w+b") as file:
            file.truncate(ctypes.sizeof(cls))
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    def demands_of(self, action, every):
        """The numbers of all the demands that `action` causes, or of the first from each chain of callers."""
        self.n_demands, self.notes_callers = 0, True
        action()
        self.notes_callers = False
        firsts = {self.callers[n]: n for n in reversed(range(self.n_demands))}
        return range(self.n_demands) if every else sorted(firsts.values())

    def during(self, action, first_refused, n_to_refuse):
        self.n_demands, self.n_refused, self.first_refused, self.n_to_refuse = 0, 0, first_refused, n_to_refuse
        try:
            return action()
        finally:
            self.n_to_refuse = 0
