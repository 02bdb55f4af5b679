"""Compiles a C program and runs it, on this machine or on an emulated microcontroller."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.exporters.programs import FUSING, STRICT, build

# Sends stdout to the serial port, and ends the simulation after `main`.
AVR_BOARD = r"""
#include <avr/interrupt.h>
#include <avr/sleep.h>
#include <stdio.h>

static int put(char c, FILE *file)
{
    loop_until_bit_is_set(UCSR0A, UDRE0);
    UDR0 = c;
    return 0;
}
static FILE serial = FDEV_SETUP_STREAM(put, NULL, _FDEV_SETUP_WRITE);

__attribute__((constructor)) static void start(void) { UCSR0B = _BV(TXEN0); stdout = &serial; }
__attribute__((destructor)) static void stop(void) { cli(); sleep_mode(); }
"""
# Switches the floating-point unit on. newlib then does the rest through semihosting.
CORTEX_BOARD = r"""
extern void _start(void);

static void reset(void)
{
    *(volatile unsigned *)0xE000ED88 |= 0xF << 20;
    __asm volatile("dsb; isb");
    _start();
}
__attribute__((section(".vectors"), used))
static void *const vectors[] = {(void *)0x20010000, reset};
"""


def _run(*command):
    finished = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert finished.returncode == 0 or finished.stdout, finished.stderr
    return finished


def _cross_compile(compiler, emulator, board, source, flags, link_flags):
    if missing := [tool for tool in (compiler[0], emulator) if not shutil.which(tool)]:
        pytest.skip(f"{missing[0]} is not installed; .ci/run names the Debian packages.")
    Path("policy.c").write_text(source, encoding="utf-8")
    Path("board.c").write_text(board)
    assert not _run(*compiler, *STRICT, *flags, "-c", "policy.c").stderr
    assert not _run(*compiler, *link_flags, "policy.o", "board.c", "-o", "program", "-lm").stderr


def host(source, *flags):
    return _run(build(source, "program", *FUSING, *flags)).stdout


def atmega328p(source, *flags):
    """The linker refuses a program that does not fit its 32 kB of flash and 2 kB of RAM."""
    limits = "-Wl,--defsym=__TEXT_REGION_LENGTH__=32k,--defsym=__DATA_REGION_LENGTH__=2k"
    compiler = ["avr-gcc", "-mmcu=atmega328p", "-Os"]
    _cross_compile(compiler, "simavr", AVR_BOARD, source, flags, [limits])
    printed = _run("simavr", "-m", "atmega328p", "-f", "16000000", "program").stderr
    # simavr colours each line, shows its end as a dot, and breaks one that is long.
    return (
        re.sub(r"\x1b\[\d+m", "", printed)
        .replace(".\n", "\0")
        .replace("\n", "")
        .replace("\0", "\n")
    )


def cortex_m4(source, *flags):
    """Its floating-point unit has single precision only, and a fused multiply-add."""
    compiler = ["arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]
    link_flags = ["--specs=rdimon.specs", "-Wl,--section-start=.vectors=0"]
    flags = ["-O2", "-ffp-contract=fast", *flags]
    _cross_compile(compiler, "qemu-system-arm", CORTEX_BOARD, source, flags, link_flags)
    board = "-M mps2-an386 -display none -monitor none -serial none -nic none -semihosting"
    return _run("qemu-system-arm", *board.split(), "-kernel", "program").stdout


OPENPLC_MAIN = r"""
#include <stdio.h>
#include "iec_std_lib.h"
#include "POUS.h"
TIME __CURRENT_TIME;
#include "POUS.c"

int main(void)
{
    static POLICY_SELFTEST test;
    POLICY_SELFTEST_init__(&test, 0);
    POLICY_SELFTEST_body__(&test);
    printf("%d", test.FAILURES.value);
    return 0;
}
"""


def openplc_failures(source):
    """Of a block's self-test, which OpenPLC's compiler turns into C."""
    if not (compiler := shutil.which("iec2c")):
        pytest.skip("The folder of a built beremiz/matiec is not on the PATH.")
    library = Path(compiler).resolve().with_name("lib")
    Path("policy.st").write_text(source, encoding="utf-8")
    Path("main.c").write_text(OPENPLC_MAIN)
    assert not _run(compiler, "-I", library, "policy.st").stderr
    _run("cc", "-w", "-I", library / "C", "main.c", "-o", "program", "-lm")
    return int(_run("./program").stdout)
