"""The deferral of signals, without any training. Each case is a program that signals itself."""

import signal

import pytest
from helpers import python

START = """
import os, sys, threading, time
from signal import *
from parsgd.support import interrupts
from parsgd.support.interrupts import deferred_interrupt
signal(SIGINT, default_int_handler)  # a background job ignores it
"""
both = pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda n: n.name)


def program(text, number=0):
    done = python("-u", "-c", f"{START}number = {int(number)}\n{text}", timeout=60)
    return done.returncode, done.stdout.split()


@both
def test_a_signal_acts_at_once_before_there_is_work_and_after_the_block(number):
    before = """
with deferred_interrupt():
    raise_signal(number)
    print("survived")
"""
    after = """
with deferred_interrupt() as interrupt:
    interrupt.defer()
raise_signal(number)
print("survived")
"""
    assert program(before, number) == program(after, number) == (-number, [])


@both
def test_an_outer_block_is_covered_by_the_work_of_an_inner_one(number):
    text = """
with deferred_interrupt() as outer:
    with deferred_interrupt() as inner:
        inner.defer()
    print(outer.is_set())
    raise_signal(number)
    print(outer.is_set(), outer.exit_status)
"""
    assert program(text, number) == (0, ["False", "True", str(128 + number)])


@pytest.mark.slow
@both
def test_a_signal_that_a_launcher_repeats_counts_once(number):
    text = """
interrupts._ECHO_SECONDS = 3
with deferred_interrupt() as interrupt:
    interrupt.defer()
    raise_signal(number)
    raise_signal(number)
    late = threading.Timer(0.1, os.kill, (os.getpid(), number))
    late.start()
late.join()
print("kept")
"""
    assert program(text, number) == (0, ["kept"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "hang", "status"),
    [(signal.SIGINT, "spin", -signal.SIGINT), (signal.SIGTERM, "compiled", 143)],
)
def test_a_second_signal_ends_a_loop_that_hangs(number, hang, status):
    text = f"""
import numba
def spin():
    while True:
        pass
compiled = numba.njit("void()", nogil=True)(spin)
def insist():
    while True:
        time.sleep(0.3)
        os.kill(os.getpid(), number)
with deferred_interrupt() as interrupt:
    interrupt.defer()
    threading.Thread(target=insist, daemon=True).start()
    {hang}()
"""
    assert program(text, number) == (status, [])


@both
def test_a_handler_of_the_program_is_left_alone(number):
    text = """
signal(number, own := lambda *_: print("handled"))
with deferred_interrupt() as interrupt:
    interrupt.defer()
    raise_signal(number)
    time.sleep(2 * interrupts._ECHO_SECONDS)
    raise_signal(number)
with deferred_interrupt():
    print(interrupt.is_set(), getsignal(number) is own)
"""
    assert program(text, number) == (0, ["handled", "handled", "False", "True"])


def test_an_event_loop_still_hears_of_its_signals():
    text = """
import asyncio
async def main():
    heard = asyncio.Queue()
    asyncio.get_running_loop().add_signal_handler(SIGUSR1, heard.put_nowait, "heard")
    with deferred_interrupt() as interrupt:
        interrupt.defer()
        raise_signal(SIGUSR1)
    raise_signal(SIGUSR1)
    print(await heard.get(), await heard.get())
asyncio.run(main())
"""
    assert program(text) == (0, ["heard", "heard"])


def test_sigterm_ends_a_program_that_never_runs_again():
    text = """
interrupts._GRACE_SECONDS = 0.1
with deferred_interrupt() as interrupt:
    interrupt.defer()
    raise_signal(SIGTERM)
    print("kept")
threading.Event().wait()
"""
    assert program(text) == (-signal.SIGTERM, ["kept"])


def test_a_child_that_is_forked_during_the_work_can_be_terminated():
    text = """
with deferred_interrupt() as interrupt:
    interrupt.defer()
    if not (child := os.fork()):
        raise_signal(SIGTERM)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), interrupt.is_set())
"""
    assert program(text) == (0, ["-15", "False"])


def test_work_in_another_thread_defers_nothing():
    text = """
def work():
    with deferred_interrupt() as interrupt:
        interrupt.defer()
        raise_signal(SIGTERM)
threading.Thread(target=work).start()
"""
    assert program(text) == (-signal.SIGTERM, [])
