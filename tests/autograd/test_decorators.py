"""Modes as decorators of generators and coroutines."""

import asyncio
import inspect

import pytest

import plait
from plait.amp import autocast_dtype

OUTSIDE = True, None


def modes():
    return plait.is_grad_enabled(), autocast_dtype()


with_each_mode = pytest.mark.parametrize(
    ("scope", "inside"),
    [(plait.no_grad(), (False, None)), (plait.autocast(plait.float16), (True, plait.float16))],
)


@with_each_mode
def test_a_generator_has_the_mode_and_its_caller_does_not(scope, inside):
    seen = []

    @scope
    def steps():
        try:
            received = yield modes()
            yield received, modes()
        except KeyError:
            yield "caught", modes()
        finally:
            seen.append(modes())
        return "result"

    assert inspect.isgeneratorfunction(steps)
    first, second = steps(), steps()
    assert [next(first), modes(), next(second)] == [inside, OUTSIDE, inside]
    assert first.send("sent") == ("sent", inside)
    assert first.throw(KeyError()) == ("caught", inside)
    with pytest.raises(StopIteration, match="result"):
        next(first)
    second.close()
    assert (seen, modes()) == ([inside] * 2, OUTSIDE)


@with_each_mode
def test_a_function_that_returns_a_generator(scope, inside):
    assert list(scope(lambda: (modes() for _ in range(2)))()) == [inside] * 2


def test_a_block_that_spans_a_yield_is_suspended_with_the_generator():
    @plait.enable_grad()
    def steps():
        with plait.autocast(plait.float16), plait.no_grad():
            yield modes()
            yield modes()
        yield modes()

    with plait.no_grad(), plait.autocast(plait.bfloat16):
        seen = [(own, modes()) for own in steps()]
    inner, outer = (False, plait.float16), (False, plait.bfloat16)
    assert seen == [(inner, outer), (inner, outer), ((True, plait.bfloat16), outer)]
    assert modes() == OUTSIDE


@with_each_mode
def test_a_coroutine_has_the_mode_and_other_tasks_do_not(scope, inside):
    async def watch():
        before = modes()
        await asyncio.sleep(0)
        return before, modes()

    async def main():
        return await asyncio.gather(scope(watch)(), watch(), scope(lambda: watch())())

    assert inspect.iscoroutinefunction(scope(watch))
    assert asyncio.run(main()) == [(inside, inside), (OUTSIDE, OUTSIDE), (inside, inside)]


@with_each_mode
def test_an_asynchronous_generator(scope, inside):
    closed_in = []

    @scope
    async def steps():
        try:
            for _ in range(2):
                await asyncio.sleep(0)
                yield modes()
        finally:
            await asyncio.sleep(0)
            closed_in.append(modes())

    abandoned = steps()

    async def main():
        await anext(abandoned)
        return [(own, modes()) async for own in steps()]

    assert inspect.isasyncgenfunction(steps)
    assert asyncio.run(main()) == [(inside, OUTSIDE)] * 2
    assert closed_in == [inside] * 2


def test_detect_nan_on_a_generator():
    @plait.detect_nan()
    def steps():
        yield 0
        yield plait.log(-plait.ones(1))

    running = steps()
    next(running)
    assert plait.isnan(plait.log(-plait.ones(1))).item()
    with pytest.raises(Exception, match=r"log.*NaN"):
        next(running)
