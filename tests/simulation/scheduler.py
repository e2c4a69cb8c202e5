"""Simulated time, and processes whose threads are greenlets, scheduled in a seeded order."""

import heapq
import random
from collections import Counter
from itertools import count

from greenlet import getcurrent, greenlet

from stream_alp_connectors.kafka.feedback import resolver

EPOCH = 1_800_000_000.0
# An empty poll may exceed its timeout by this much, which saves most idle iterations.
MAX_IDLE_DELAY_SECONDS = 1.0


class InvariantViolation(AssertionError):
    """The service violated one of its guarantees."""


def require(condition, message):
    if not condition:
        raise InvariantViolation(message)


class ProcessKilled(BaseException):
    """Unwinds a dead process. Nothing that it does while unwinding reaches the broker."""


class SimulationScheduler:
    def __init__(self, seed, trace=None):
        self.rng = random.Random(seed)
        self.now = 0.0
        # Skipped idle time advances every wall clock, and no timer.
        self.skipped_seconds = 0.0
        self.event_counts = Counter()
        # The fault to inject into the next process that reaches each step.
        self.pending_faults = {}
        self._trace = trace
        self._queue = []
        self._end_time = 0.0
        self._sequence = count()
        self._main_greenlet = getcurrent()

    @property
    def true_time(self):
        return EPOCH + self.skipped_seconds + self.now

    def record(self, event_name, detail=""):
        self.event_counts[event_name] += 1
        self.log(f"{event_name} {detail}")

    def log(self, line):
        if self._trace:
            self._trace(f"{self.now:8.3f} {line}")

    def schedule(self, seconds, action, *arguments):
        heapq.heappush(self._queue, (self.now + seconds, next(self._sequence), action, arguments))

    def run(self, seconds):
        self._end_time, queue = self.now + seconds, self._queue
        while queue and queue[0][0] <= self._end_time:
            self.now, _, action, arguments = heapq.heappop(queue)
            action(*arguments)
        self.now = self._end_time

    def try_to_advance(self, seconds, min_time):
        """Advance the time, if it reaches `min_time` and nothing else would run before then."""
        time, queue = self.now + seconds, self._queue
        is_next = min_time <= time <= self._end_time and (not queue or time < queue[0][0])
        if is_next:
            self.now = time
        return is_next

    def yield_control(self):
        self._main_greenlet.switch()

    def create_thread(self, function):
        return greenlet(function, parent=self._main_greenlet)


class Process:
    def __init__(self, scheduler, name):
        self.scheduler, self.name = scheduler, name
        self.is_alive = True
        self.paused_until = 0.0
        self.clock_error = 0.0
        # Called when the process stops responding, permanently or temporarily.
        self.on_unresponsive = []
        self._threads = []

    def spawn(self, function):
        future = Future(self)

        def run():
            try:
                future.value = function()
            except ProcessKilled:
                pass
            except Exception as error:
                future.error = error
            future.finished = True

        thread = self.scheduler.create_thread(run)
        thread.process = self
        self._threads.append(thread)
        self.scheduler.schedule(0, self._resume, thread)
        return future

    def sleep(self, seconds):
        scheduler = self.scheduler
        if self.is_alive and not scheduler.try_to_advance(seconds, self.paused_until):
            scheduler.schedule(seconds, self._resume, getcurrent())
            scheduler.yield_control()
        if not self.is_alive:
            raise ProcessKilled

    def step(self, name):
        """Simulate a call to the broker, with its latency and any pending fault."""
        self.sleep(self.scheduler.rng.random() * 0.01)
        if inject_fault := self.scheduler.pending_faults.pop(name, None):
            inject_fault(self)
            self.sleep(0)

    def pause(self, seconds):
        self.paused_until = max(self.paused_until, self.scheduler.now + seconds)
        self._notify_unresponsive()

    def kill(self):
        self.is_alive = False
        self._notify_unresponsive()
        self.scheduler.schedule(0, self.unwind)

    def unwind(self):
        self.is_alive = False
        for thread in self._threads:
            if thread:
                thread.switch()

    def _notify_unresponsive(self):
        for action in self.on_unresponsive:
            action()

    def _resume(self, thread):
        if self.is_alive and not thread.dead:
            if (delay := self.paused_until - self.scheduler.now) > 1e-9:
                self.scheduler.schedule(delay, self._resume, thread)
            else:
                thread.switch()


def get_current_process():
    return getcurrent().process


class Future:
    def __init__(self, process):
        self._process = process
        self.finished = False
        self.value = self.error = None

    def done(self):
        return self.finished

    def wait(self):
        while not self.finished:
            self._process.sleep(0.1)

    def result(self):
        self.wait()
        if self.error:
            raise self.error
        return self.value


class Executor:
    """A test double for ThreadPoolExecutor."""

    def __init__(self, *_):
        self._futures = []

    def submit(self, function, *arguments):
        self._futures.append(get_current_process().spawn(lambda: function(*arguments)))
        return self._futures[-1]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for future in self._futures:
            future.wait()


class StopEvent:
    """A test double for threading.Event."""

    def __init__(self):
        self._is_set = False

    def set(self):
        self._is_set = True

    def is_set(self):
        return self._is_set

    def wait(self, seconds):
        if seconds == resolver.IDLE_INTERVAL_SECONDS:
            seconds += get_current_process().scheduler.rng.random() * MAX_IDLE_DELAY_SECONDS
        while not self._is_set and seconds > 0:
            Clock.sleep(min(seconds, 1.0))
            seconds -= 1.0
        return self._is_set


class Clock:
    """A test double for the time module. Each process has its own wall-clock error."""

    def __init__(self, scheduler):
        self._scheduler = scheduler

    def time(self):
        return self._scheduler.true_time + get_current_process().clock_error

    def monotonic(self):
        return self._scheduler.now

    @staticmethod
    def sleep(seconds):
        # Oversleeping is legal, and saves thousands of idle iterations.
        get_current_process().sleep(max(seconds, 0.1))
