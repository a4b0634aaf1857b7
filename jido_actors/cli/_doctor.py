"""`jido doctor`: tries each guarantee on this machine, and says which hold."""

from __future__ import annotations

import logging
import platform
import sys
import sysconfig
import textwrap
from dataclasses import dataclass

import click

from jido_actors._platform import gaps
from jido_actors.cli import _options as options
from jido_actors.cli._checks import CHECKS, Broken, Check
from jido_actors.cli._exits import Exit
from jido_actors.cli._output import Stdout
from jido_actors.cli._testbed import Testbed
from jido_actors.cli._values import one_line
from jido_actors.errors import ConfigurationError, JidoError

_COLOURS = {"holds": "green", "refused": "yellow", "broken": "red"}
_MARGIN = " " * 23


@dataclass(frozen=True)
class Finding:
    name: str
    guarantee: str
    status: str  # A key of `_COLOURS`. What is `refused` raises an error, so nobody relies on it unawares.
    reason: str | None = None
    advice: str | None = None


@click.command()
@click.argument("names", metavar="[CHECK]...", nargs=-1, type=click.Choice(list(CHECKS)))
@options.as_json
def doctor(names: tuple[str, ...], as_json: bool) -> Exit:
    """Try each guarantee on this machine, or those that are named, and print which hold.

    It starts and kills processes of its own. The exit code is 0 only if all that it tried hold.
    """
    stdout = Stdout()
    logging.getLogger("jido_actors").setLevel(logging.ERROR)  # The report has all that a warning would say.
    system = {"python": _python(), "system": platform.platform(), "weaknesses": gaps.weaknesses()}
    if not as_json:
        stdout.write(f"Python {system['python']} on {one_line(system['system'])}\n\n")
    findings = []
    for name in dict.fromkeys(names or CHECKS):
        findings.append(_try(name, CHECKS[name]))
        if not as_json:
            stdout.write(_text(findings[-1], stdout.is_styled))
    held = sum(finding.status == "holds" for finding in findings)
    if as_json:
        stdout.write_json(system | {"checks": findings})
    else:
        notes = [f"On this system, {weakness}.\n" for weakness in system["weaknesses"]]
        stdout.write("".join(["\n", *notes, f"{held} of {len(findings)} hold.\n"]))
    return Exit.SUCCESS if held == len(findings) else Exit.FAILURE


def _python() -> str:
    is_free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    return sys.version.split()[0] + (" (free-threaded)" if is_free_threaded else "")


def _try(name: str, check: Check) -> Finding:
    try:
        with Testbed() as testbed:
            check.run(testbed)
    except JidoError as error:
        is_refusal = isinstance(error, ConfigurationError) and "option" in error.details
        # If no worker starts, the check's own advice would mislead.
        advice = (
            CHECKS["call"].advice
            if isinstance(error, ConfigurationError) and not is_refusal
            else check.advice
        )
        return Finding(name, check.guarantee, "refused" if is_refusal else "broken", error.message, advice)
    except Broken as fault:
        return Finding(name, check.guarantee, "broken", str(fault), check.advice)
    except OSError as fault:
        advice = "The check needs a temporary directory (set TMPDIR), a loopback socket and a few processes."
        return Finding(name, check.guarantee, "broken", f"it could not be tried: {fault}", advice)
    return Finding(name, check.guarantee, "holds")


def _text(finding: Finding, is_styled: bool) -> str:
    status = f"{finding.status:<7}"
    status = click.style(status, _COLOURS[finding.status]) if is_styled else status
    lines = [f"{status}  {finding.name:<12}  {finding.guarantee}"]
    for label, text in (("Why", finding.reason), ("Fix", finding.advice)):
        if text is not None:
            lines.append(textwrap.indent(f"{label}: {one_line(text)}", _MARGIN))
    return "\n".join(lines) + "\n"
