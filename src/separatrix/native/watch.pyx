"""A monitor's limits and record, for code that runs without the GIL. Only a team's leader asks it."""

from time import perf_counter

from cpython.exc cimport PyErr_CheckSignals

cdef extern from "clock.h" nogil:
    double steady_seconds()

cdef double POLL_SECONDS = 0.05  # Ctrl-C feels prompt, and taking the GIL this seldom costs nothing.


cdef class Watch:
    def __init__(self, monitor):
        self.monitor = monitor
        self.deadline = monitor.deadline
        self.origin = perf_counter()
        self.origin -= steady_seconds()
        self.next_poll = self.now() + POLL_SECONDS
        self.most_steps = monitor.max_iter - monitor.iterations

    cdef double now(self) noexcept nogil:
        """On the clock of `perf_counter`, which the monitor reads."""
        return self.origin + steady_seconds()

    cdef bint is_over(self) except -1 nogil:
        """Whether time is up. Ctrl-C raises from here."""
        cdef double now = self.now()
        if now >= self.next_poll:
            with gil:
                PyErr_CheckSignals()
                self.deliver(0)
                self.deadline = self.monitor.deadline
            self.next_poll = now + POLL_SECONDS
        return now >= self.deadline

    cdef void report(self, double gap) noexcept nogil:
        cdef intp place = min(self.n_reports, MOST_REPORTS - 1)
        self.times[place] = self.now()
        self.gaps[place] = gap
        self.n_reports = place + 1

    cdef int deliver(self, intp steps) except -1:
        """Pass the reports and a count of steps on to the monitor."""
        self.monitor.iterations += steps
        self.monitor.record([(self.times[i], self.gaps[i]) for i in range(self.n_reports)])
        self.n_reports = 0
        return 0
