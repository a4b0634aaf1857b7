"""Every way of running a random graph gives what a plain recursive evaluation gives."""

import functools
import random

import pytest

import jido_actors as jido
from jido_actors.flow import Case, Choice, Flow, Iterate, Map, Reduce, Step, Subflow, ref
from tests.flow.driver import Driver


def mix(a, b):
    """The order of its arguments matters, so a misplaced value shows."""
    return (31 * a + b) % 1009


def random_component(rng, name, a, b, depth):
    """A component over the references `a` and `b`, an integer made of its result, and that as a function."""
    result, count = ref.result[name], rng.randrange(4)
    match rng.randrange(6 if depth else 5):
        case 0:
            return Step(name, mix, {"a": a, "b": b}), result, mix
        case 1:
            cases = [Case("less", mix, {"a": a, "b": 1}, when=a < b), Case("other", mix, {"a": b, "b": 2})]
            return Choice(name, cases), result, lambda a, b: mix(a, 1) if a < b else mix(b, 2)
        case 2:
            component = Map(name, mix, {"a": ref.item, "b": ref.index}, over=[a, b, a][:count])
            weighted = sum(result[n] * (n + 1) for n in range(count)) + a
            return (
                component,
                weighted,
                lambda a, b: sum(mix([a, b, a][n], n) * (n + 1) for n in range(count)) + a,
            )
        case 3:
            component = Reduce(
                name, mix, {"a": ref.accumulator, "b": ref.item}, over=[b, 1, 2][:count], initial=a
            )
            return component, result, lambda a, b: functools.reduce(mix, [b, 1, 2][:count], a)
        case 4:
            params = {"a": ref.state, "b": ref.index + b}
            component = Iterate(name, mix, params, initial=a, until=ref.index == count, max_iterations=3)
            return component, result["state"], lambda a, b: functools.reduce(mix, range(b, b + count), a)
    child, evaluate = random_flow(rng, depth - 1)
    return Subflow(name, child, {"x": a - b}), result, lambda a, b: evaluate(a - b)


def random_flow(rng, depth):
    components, values, rules = [], [ref.input["x"]], [None]
    for number in range(rng.randint(1, 6)):
        a, b = rng.randrange(len(values)), rng.randrange(len(values))
        component, value, rule = random_component(rng, f"n{number}", values[a], values[b], depth)
        components.append(component)
        values.append(value)
        rules.append((rule, a, b))

    def value_of(position, x):
        if not position:
            return x
        rule, a, b = rules[position]
        return rule(value_of(a, x), value_of(b, x))

    rng.shuffle(components)
    output = sum(value * weight for weight, value in enumerate(values, 1))
    return Flow("random", components, output=output), lambda x: sum(
        value_of(position, x) * (position + 1) for position in range(len(values))
    )


def stepped(execution, advance):
    while execution.status == "running":
        execution = advance(execution)
    return execution.result()


@pytest.mark.parametrize("seed", range(20))
def test_every_way_of_running_agrees_with_recursion(supervisor, seed):
    rng = random.Random(seed)
    flow, evaluate = random_flow(rng, depth=2)
    input, expected, limit = {"x": seed}, jido.Ok(evaluate(seed)), rng.randint(1, 4)

    def any_step(execution):
        return execution.step(rng.choice(execution.ready()).token)[1]

    def any_call(execution):
        return rng.choice([any_step, any_step, any_step, wave, jido.Execution.continue_])(execution)

    def wave(execution):
        return execution.wave()[1]

    assert jido.run(flow, input, max_concurrency=limit) == expected
    for advance in (any_step, wave, jido.Execution.continue_, any_call):
        assert stepped(jido.start(flow, input, max_concurrency=limit), advance) == expected


def test_no_order_of_answers_changes_the_result_and_nor_does_json():
    for seed in range(200):
        rng = random.Random(seed)
        flow, evaluate = random_flow(rng, depth=2)
        flow = Flow.from_json(flow.to_json({"mix": mix}), {"mix": mix})
        driver = Driver(flow, {"x": seed}, max_concurrency=rng.randint(1, 8))
        while not driver.results:
            driver.answer(rng.randrange(len(driver.running)))
        assert driver.results == [jido.Ok(evaluate(seed))]
