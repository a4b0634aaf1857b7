"""One child process: it carries out the table in `states`, reads the socket, and tells its listener."""

from __future__ import annotations

import socket
from collections.abc import Callable, Sequence
from selectors import EVENT_READ, EVENT_WRITE
from typing import NamedTuple, Protocol

from jido_actors._loop.reactor import Alarm, Loop
from jido_actors._loop.threads import log_warning
from jido_actors._process import deaths, states
from jido_actors._process.connection import Connection
from jido_actors._process.credits import Credits
from jido_actors._process.deaths import Death
from jido_actors._process.stacks import stack_text
from jido_actors._process.states import BUSY, DEAD, DYING, LENT, STARTING, TRANSITIONS, ProcessInput
from jido_actors._wire import frames
from jido_actors._wire.codec import CodecError
from jido_actors._wire.errors import decode_error
from jido_actors._wire.frames import Buffer, Frame, FrameError
from jido_actors.errors import JidoError

SLOW_START = 10.0
STACK_SECONDS = 0.002
HEAD_START = 0.0005
_LAST_WORDS = 0.05  # How long a process whose socket has closed has to exit by itself.
_REMINDER = 0.1  # When the signal to unwind is sent a second time.
_GOODBYE = 1.0  # How long a retired process has for its `atexit` functions.
# After a kill, how long until we prod the template, which may have been stopped; until we do without its
# report of a process that is out of reach or has ended; and until we do without it in any case.
_PROD, _PATIENCE, _LONGEST_DEATH = 0.05, 1.0, 10.0


class ProcessLimits(NamedTuple):
    start_timeout: float | None
    grace: float
    may_linger: bool = False  # Whether it has as long as it needs to exit, once it is retired.


class Control(Protocol):
    """A process as the system and the template know it. `spawner.Child` is the real one."""

    pid: int | None  # None until the template has told us.

    def kill(self) -> bool:
        """Returns whether we could signal it ourselves. If not, the template has been asked to."""

    def unwind(self) -> None: ...
    def has_ended(self) -> bool: ...
    def is_template_busy(self) -> bool:
        """Whether it may have many others to report on first."""

    def prod(self) -> None: ...
    def abandon(self) -> None:
        """No report of its end is wanted any more."""


class ProcessListener(Protocol):
    def on_slow_start(self) -> None: ...
    def on_ready(self) -> None: ...

    def on_frames(self, received: Sequence[Frame]) -> None:
        """It may raise `FrameError`, which kills the process."""

    def on_exit_while_lent(self) -> None:
        """Nothing more happens until the loan has been returned."""

    def on_death(self, death: Death) -> None:
        """The connection is closed straight afterwards."""


class Process:
    def __init__(self, loop: Loop, connection: Connection, control: Control, limits: ProcessLimits) -> None:
        self.state = STARTING
        self.connection = connection
        self.control = control
        self.credits = Credits(loop, connection.give_credits)
        self._loop = loop
        self._limits = limits
        self.listener: ProcessListener | None = None  # Its owner sets it. None again once it is dead.
        self._has_greeted = False
        self._was_ready = False
        self._is_killed = self._is_retired = False
        self._start_failure: JidoError | None = None
        self._offence: str | None = None  # How it broke the protocol. Nothing more of it is read.
        self._is_at_end = False  # Its socket has nothing more to give.
        self._has_hung_up = False  # It came to that before we had killed it.
        self._exit: tuple[int | None, str | None] | None = None  # A report that came while it was lent.
        self._unread = 0  # At most so many bytes of replies wait to be written.
        self._watched = 0  # The events for which the loop watches its socket.
        self._pause: Alarm | None = None  # Until it rings, or the state changes, the socket is not watched.
        self._alarm: Alarm | None = None  # The next time limit of its start or of its end.
        self._watch_start(loop.now())
        self.update_watch()

    # What its owner does.

    def send(self, parts: list[Buffer]) -> None:
        """Write to it, in whatever state."""
        self.connection.send(parts)
        self.update_watch()

    def send_reply(self, parts: list[Buffer], most: int) -> None:
        """To untrusted code. If it has left more than `most` bytes of replies unread, it is killed."""
        if self.state is DEAD or self._offence is not None:
            return
        if self._unread > most:
            self._unread = min(self._unread, self.connection.backlog)
        if self._unread > most:
            self._on_offence(f"it left more than max_message_size ({most}) of replies unread")
        else:
            self._unread += sum(map(len, parts))
            self.send(parts)

    def begin_work(self) -> None:
        self._step(states.SEND)

    def finish_work(self) -> None:
        self._step(states.FINISH)

    def lend(self) -> None:
        self._step(states.LEND)

    def end_loan(self) -> None:
        """Call `catch_up` next, once any work that the borrower began has been begun here too."""
        self._step(states.RETURN)

    def catch_up(self, received: Sequence[Frame] = (), fault: Exception | None = None) -> None:
        """Deal with what a borrower has read, and with a report that came during the loan."""
        self._take(received, fault)
        if self._exit is not None:
            self.on_exit(*self._exit)

    def retire(self) -> None:
        """Let it exit by itself. It must have no work."""
        was = self.state
        if was is STARTING:
            self.kill()
        elif self._step(states.RETIRE) is not was:
            self._is_retired = True
            # Not at once, since its exit would slow a caller who is just getting its last answer.
            self._loop.call_at(self._loop.now() + HEAD_START, lambda: self.connection.hang_up(socket.SHUT_WR))
            if not self._limits.may_linger:
                self._after(_GOODBYE, self.kill)

    def stop(self, wants_stack: bool = False) -> None:
        """Kill it, after its `grace` or a moment for its stack. It must have work."""
        was, seconds = self.state, self._limits.grace or STACK_SECONDS * wants_stack
        if not seconds:
            self.kill()
        elif self._step(states.UNWIND) is not was:
            self.control.unwind()
            self._after(seconds, self.kill)
            if self._limits.grace:
                self._loop.call_at(self._loop.now() + min(_REMINDER, seconds / 2), self._remind)

    def _remind(self) -> None:
        """A signal that comes just as Python begins a blocking call does not interrupt that call."""
        if self.state is states.UNWINDING:
            self.control.unwind()

    def kill(self) -> None:
        if self._step(states.KILL) is DYING and not self._is_killed:
            self._is_killed = True
            self._await_report(self.control.kill())

    def poll(self) -> None:
        """Read what has arrived, before a time limit is held against it."""
        if self._watched or self._pause is not None:
            self._read()

    def pause_reading(self, seconds: float) -> None:
        """Let its frames gather, so that many cost one wake-up."""
        if self.state is BUSY and self._pause is None and self.connection.is_between_frames:
            self._pause = self._loop.call_at(self._loop.now() + seconds, self._resume_reading)
            self.update_watch()

    # What the spawner reports.

    def on_spawned(self) -> None:
        self.connection.close_childs_socket()
        if self._is_killed:
            self.control.kill()
        self._become_ready()

    def on_refused(self, error: JidoError) -> None:
        self._start_failure = self._start_failure or error
        self.on_exit(None, None)

    def on_exit(self, code: int | None, reason: str | None) -> None:
        """The code is `None` if the template died too."""
        listener = self.listener
        if listener is None:
            return
        if self.state is LENT:
            self._exit = code, reason
            listener.on_exit_while_lent()
            return
        is_unbidden = not self._is_killed
        self._is_killed = True  # There is nothing left to kill, and its id may be another's.
        self._step(states.HANG_UP)
        self.connection.hang_up()  # So that the reading below must end.
        while self._offence is None and self._read():  # What it wrote before it died still counts.
            pass
        pid, failure = self.control.pid, self._start_failure
        if failure is None and (is_unbidden or self._has_hung_up) and not self._was_ready:
            failure = deaths.died_starting(pid, code, reason)
        # A large process closes its socket well before it is seen to have exited.
        has_only_hung_up = self._has_hung_up and not is_unbidden and code == deaths.KILLED and reason is None
        offence = self._offence or ("it closed its socket" if has_only_hung_up else None)
        has_died_alone = (is_unbidden or self._has_hung_up) and not self._is_retired
        self._step(states.EXIT)
        self.listener = None
        self._cancel_alarm()
        self.credits.close()
        try:
            listener.on_death(
                Death(
                    pid,
                    code,
                    reason,
                    offence,
                    failure,
                    has_died_alone,
                    stack_text(self.connection.last_words()),
                )
            )
        finally:
            self.connection.close()

    # The socket.

    def _step(self, input: ProcessInput) -> states.ProcessState:
        self.state = TRANSITIONS[self.state, input]
        self._resume_reading()
        return self.state

    def _resume_reading(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
            self._pause = None
        self.update_watch()

    def update_watch(self) -> None:
        """After a write to the connection, which may have left some bytes to send."""
        wanted = 0
        if self.state is not LENT and self.state is not DEAD and not (self._is_at_end or self._offence):
            if self.connection.is_backed_up:
                wanted = EVENT_READ | EVENT_WRITE
            elif self._pause is None:
                wanted = EVENT_READ
        if wanted != self._watched:
            self._watched = wanted
            self._loop.watch(self.connection.fileno, wanted, self._on_socket)

    def _on_socket(self, events: int) -> None:
        if events & EVENT_WRITE:
            self.connection.flush()
            self.update_watch()
        if events & EVENT_READ:
            self._read()

    def _read(self) -> bool:
        """Read once. Returns whether there may be more."""
        received: list[Frame] = []
        fault = None
        try:
            self.connection.receive(received)
        except BlockingIOError:
            return False
        except (FrameError, EOFError, OSError) as failure:
            fault = failure
        self._take(received, fault)
        return fault is None

    def _take(self, received: Sequence[Frame], fault: Exception | None) -> None:
        try:
            if not self._has_greeted:
                received = self._take_greeting(received)
            if received and self.listener is not None:  # What came before a fault still counts.
                self.listener.on_frames(received)
            if self.state is STARTING:
                self._become_ready()
        except FrameError as offence:
            fault = offence
        if isinstance(fault, FrameError):
            self._on_offence(str(fault))
        elif fault is not None:
            self._is_at_end = True
            self._step(states.HANG_UP)
            if not self._is_killed:
                self._has_hung_up = True
                self._after(_LAST_WORDS, self._end_after_hang_up)

    def _take_greeting(self, received: Sequence[Frame]) -> list[Frame]:
        """Returns the other frames, such as the initializer's logs."""
        others = []
        for frame in received:
            if frame.kind != frames.READY or self._has_greeted:
                others.append(frame)
                continue
            self._has_greeted = True
            try:
                if frame.payload:
                    self._fail_to_start(decode_error(frame.payload, unknown="refuse"))
            except CodecError:
                raise FrameError("it sent a malformed greeting") from None
        return others

    def _on_offence(self, offence: str) -> None:
        self._offence = self._offence or offence
        if not self._was_ready:
            self._fail_to_start(deaths.broke_protocol("the initializer", self.control.pid, None, offence))
        self.kill()

    # Time limits.

    def _become_ready(self) -> None:
        # Its greeting and the template's report of it come by different sockets, in either order.
        if self._has_greeted and self.control.pid is not None and self.state is STARTING:
            self._step(states.READY)
            self._was_ready = True
            self._cancel_alarm()
            assert self.listener is not None
            self.listener.on_ready()

    def _watch_start(self, began: float) -> None:
        limit = self._limits.start_timeout

        def on_slow() -> None:
            log_warning("a worker has been starting for %g s: preload or the initializer is slow", SLOW_START)
            if self.listener is not None:
                self.listener.on_slow_start()
            if limit is not None:
                self._after(began + limit - self._loop.now(), on_timeout)

        def on_timeout() -> None:
            self._fail_to_start(deaths.start_timed_out(limit, has_forked=self.control.pid is not None))

        if limit is not None and limit <= SLOW_START:
            self._after(limit, on_timeout)
        else:
            self._after(SLOW_START, on_slow)

    def _fail_to_start(self, error: JidoError) -> None:
        self._start_failure = self._start_failure or error
        self.kill()

    def _end_after_hang_up(self) -> None:
        if self.control.pid is None or self.control.has_ended():
            self._await_report(True)
        else:
            self.kill()

    def _await_report(self, is_in_reach: bool) -> None:
        """A timeout returns only once the work is dead. But it must not wait for ever to hear of that."""
        since, control = self._loop.now(), self.control

        def look() -> None:
            waited = self._loop.now() - since
            is_past_helping = not is_in_reach or control.pid is None or control.has_ended()
            is_awaited = not is_past_helping or (is_in_reach and control.is_template_busy())
            if waited < (_LONGEST_DEATH if is_awaited else _PATIENCE):
                control.prod()
                self._after(_PROD, look)
                return
            if control.pid is not None:
                log_warning("no word of the end of worker %d has come, so it is given up", control.pid)
            control.abandon()
            self.on_exit(None, None)

        self._after(_PROD, look)

    def _after(self, seconds: float, callback: Callable[[], object]) -> None:
        self._cancel_alarm()
        self._alarm = self._loop.call_at(self._loop.now() + seconds, callback)

    def _cancel_alarm(self) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
