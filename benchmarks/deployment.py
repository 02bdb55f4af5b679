"""The LunarLander agent on an emulated ATmega328P, and every shipped agent's return in float32.

python -m benchmarks.deployment    (needs Debian's gcc-avr, avr-libc and simavr)
"""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import treepolicy as tp
from benchmarks.common import save_result
from treepolicy.policy.single_precision import SinglePrecisionController
from treepolicy.rollouts.statistics import mean_interval

AGENTS = Path(__file__).parents[1] / "agents"
FIRST_SEED = 60_000
EPISODES, LONG_EPISODES = 100, 30
HAVE_LONG_EPISODES = ("Ant", "BipedalWalker", "HalfCheetah", "Hopper", "Swimmer", "Walker2d")
STATES = 500  # As many as fit in flash beside the program.

DECLARATIONS = """
#define POLICY_DECLARATIONS_ONLY
#include "policy.c"
"""
# The least firmware that decides. Its size includes the vector table and the start-up code.
FIRMWARE = """
float inputs[POLICY_N_INPUTS];
int action;

int main(void)
{
    return policy_act(inputs, &action);
}
"""
# Timer 1 counts cycles. The stack's depth shows in how much of a pattern below it is overwritten.
METER = r"""
#include <avr/interrupt.h>
#include <avr/pgmspace.h>
#include <avr/sleep.h>
#include <stdlib.h>

#define PATTERN 0xA5
#define WATCHED 512

static const float states[][POLICY_N_INPUTS] PROGMEM = {TABLE};

static void put(char c)
{
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = c;
}

static void show(unsigned value, char end)
{
    char text[6];
    for (char *c = utoa(value, text, 10); *c; c++) put(*c);
    put(end);
}

int main(void)
{
    static float inputs[POLICY_N_INPUTS];
    static int action;
    UCSR0B = _BV(TXEN0);
    TCCR1B = _BV(CS10);
    for (unsigned i = 0; i < sizeof states / sizeof states[0]; i++) {
        volatile unsigned char *top = (volatile unsigned char *)SP;
        int depth = WATCHED;
        memcpy_P(inputs, states[i], sizeof inputs);
        for (int below = 0; below < WATCHED; below++) top[-below] = PATTERN;
        TCNT1 = 0;
        TIFR1 = _BV(TOV1);
        const unsigned status = policy_act(inputs, &action);
        const unsigned cycles = TCNT1, has_wrapped = TIFR1 & _BV(TOV1);
        while (top[1 - depth] == PATTERN) depth--;
        show(status + has_wrapped, ' ');
        show(action, ' ');
        show(cycles, ' ');
        show(depth, '\n');
    }
    cli();
    sleep_mode();
}
"""
RETURN_ADDRESS_OF_MAIN = 2


def run(folder: Path, *command: str) -> str:
    finished = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return finished.stdout + finished.stderr


def build(folder: Path, main: str) -> None:
    (folder / "main.c").write_text(DECLARATIONS + main)
    flags = ("-mmcu=atmega328p", "-std=c99", "-Os")
    run(folder, "avr-gcc", *flags, "main.c", "policy.c", "-o", "program", "-lm")


def on_atmega328p(name: str, folder: Path, **options: str) -> dict[str, object]:
    policy = tp.load(name)
    tp.export(policy, folder / "policy.c", numbers="float32", **options)
    build(folder, FIRMWARE)
    text, data, bss = map(int, run(folder, "avr-size", "program").splitlines()[1].split()[:3])

    played = tp.evaluate(policy, episodes=10, seed=FIRST_SEED, trace=True, quiet=True)
    visited = played.trace().inputs
    states = np.float32(visited[np.linspace(0, len(visited) - 1, STATES).astype(int)])
    rows = ("{" + ", ".join(f"{value!s}f" for value in row) + "}" for row in states)
    build(folder, METER.replace("TABLE", ",\n".join(rows)))
    printed = run(folder, "simavr", "-m", "atmega328p", "-f", "16000000", "program")
    faults, actions, cycles, stack = np.array(
        re.findall(r"(\d+) (\d+) (\d+) (\d+)", printed), int
    ).T
    assert not faults.any()
    assert actions.tolist() == list(map(SinglePrecisionController(policy).act, states))
    return {
        "terms": policy.n_terms,
        "flash_bytes": text + data,
        "ram_bytes": data + bss + RETURN_ADDRESS_OF_MAIN + int(stack.max()),
        "of_which_inputs_and_action": bss,
        "mean_cycles": round(cycles.mean()),
        "most_cycles": int(cycles.max()),
    }


def returns(name: str) -> dict[str, object]:
    episodes = LONG_EPISODES if name.startswith(HAVE_LONG_EPISODES) else EPISODES
    double, single = (
        tp.evaluate(name, episodes=episodes, seed=FIRST_SEED, numbers=numbers, quiet=True)
        for numbers in ("float64", "float32")
    )
    (low, high), gaps = double.interval, single.returns - double.returns
    return {
        "episodes": episodes,
        "float64": round(double.mean, 2),
        "interval": [round(low, 2), round(high, 2)],
        "float32": round(single.mean, 2),
        "paired_difference": round(float(gaps.mean()), 3),
        "its_interval": [round(end, 3) for end in mean_interval(gaps)],
        "is_within": bool(low <= single.mean <= high),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for key, options in [("atmega328p", {}), ("with_fallback", {"fallback": "do_nothing"})]:
            save_result(
                "deployment", {key: on_atmega328p("LunarLander-v3", Path(folder), **options)}
            )
    for agent in sorted(path.name for path in AGENTS.glob("*-v[0-9]")):  # Gymnasium's own.
        save_result("deployment", {agent: returns(agent)})


if __name__ == "__main__":
    main()
