"""A result as text and as JUnit XML."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from triton_chaos.core.masking import safe
from triton_chaos.core.outputs import Output, has_keys, starts_with
from triton_chaos.hunt.result import RESULT_FILE, HuntFinding, HuntResult

_ENDINGS = {
    "budget": "the time for searching was over",
    "exhausted": "nothing was left to try",
    "max_findings": "it had as many findings as asked for",
    "interrupted": "it was interrupted",
    "error": "it could not go on",
}


OUTPUTS = {
    RESULT_FILE: Output("result of a hunt", has_keys("version", "seed", "shards")),
    "junit.xml": Output("JUnit file", starts_with(rb'.{0,200}<testsuite name="triton-chaos-proxy hunt"')),
}


def save(result: HuntResult, out: Path) -> None:
    for (name, output), text in zip(OUTPUTS.items(), (result.to_json(out), junit(result, out)), strict=True):
        output.write(out / name, text + "\n")


def result_lines(result: HuntResult, out: Path) -> Iterator[str]:
    for title, listed in (("Finding", result.findings), ("Unconfirmed", result.unconfirmed)):
        for number, found in enumerate(listed, 1):
            yield f"{title} {number}: {found.kind} under {found.cause}"
            yield from (f"  {line}" for line in _finding_lines(found, out))
            yield ""
    for advice in result.advice:
        yield f"Advice on {advice.traffic}: {advice.kind}: {advice.message}"
    yield from _tried_lines(result)
    if result.triton_core not in (None, result.triton):
        yield f"The server was {result.triton}'s front end on the {result.triton_core} core"
    yield from (f"Note: {note}" for note in result.notes)
    yield from (f"Could not tell: {doubt}" for doubt in result.doubts)
    headline = {
        "failed": f"{len(result.findings)} finding(s)",
        "unknown": "No verdict",
        "passed": "No findings",
    }
    trials = f"{result.trials} trial(s) with faults and {result.controls} without"
    ending = f"; {_ENDINGS[result.ended]}" if result.ended in _ENDINGS else ""
    yield f"{headline[result.verdict]} after {trials}, in {result.seconds:.0f} s with seed {result.seed}{ending}"
    if result.ended == "budget" and result.exit_status == 0:
        yield "A rare race can outlast a trial. To look closer: --fault NAME, and a longer --trial-time and --budget"
    if result.ended != "merged" and result.shards != ["0/1"]:
        yield "One shard is no verdict on the whole search: hunt --merge gives that"
    yield f"Results: {out}"


def _finding_lines(found: HuntFinding, out: Path) -> Iterator[str]:
    yield found.message
    yield f"{'bug':11} {found.bug}"
    yield f"{found.counts}, with {found.clients} client(s)" + ("" if found.shrunk else "; not fully shrunk")
    yield from (f"{f'seen {count}x':11} {signature}" for signature, count in found.signatures.items())
    for name, path in found.files(out).items():
        if path.exists():
            yield f"{name.replace('_', ' '):11} {path}"
    yield f"{'again':11} {found.command(out)}"


def _tried_lines(result: HuntResult) -> Iterator[str]:
    yield from (f"Tried {label} in {count} trial(s)" for label, count in result.traffic.items())
    faults = sorted(result.faults.items())
    groups = {
        "Fired (trials, hits)": [
            f"{name} ({each.trials}, {each.fired})" for name, each in faults if each.fired
        ],
        "Armed, but never fired": [name for name, each in faults if each.trials and not each.fired],
        "Not tried": [name for name, each in faults if not each.trials],
    }
    yield from (f"{title}: {', '.join(names)}" for title, names in groups.items() if names)
    if checks := [f"{name} ({each.passed})" for name, each in result.checks.items() if each.passed]:
        yield f"Checks passed (trials): {', '.join(checks)}"
    if result.planned:
        share = f"{result.covered / result.planned:.0%} of the search: {result.covered} of {result.planned}"
        sites = f", and pauses at {result.sites_paused} of {result.sites} sites" * bool(result.sites)
        yield f"Covered {share} pairs of traffic and a fault's variant{sites}"


def junit(result: HuntResult, out: Path) -> str:
    """A failure for each finding, an error for each doubt, and a pass for traffic that stood the search."""
    suite = ElementTree.Element("testsuite", name="triton-chaos-proxy hunt", time=f"{result.seconds:.1f}")

    def add(name: str, verdict: str | None = None, message: str = "", text: str = "") -> None:
        case = ElementTree.SubElement(suite, "testcase", classname="hunt", name=safe(name))
        if verdict:
            ElementTree.SubElement(case, verdict, message=safe(message)).text = safe(text, keep="\n")

    for found in result.findings:
        add(found.cause, "failure", f"{found.kind}: {found.signature}", "\n".join(_finding_lines(found, out)))
    for label, count in result.traffic.items():
        if not any(found.traffic == label for found in result.findings):
            add(label, None if count else "skipped", "no fault fired on it")
    doubts = result.doubts + ["the hunt was cut short"] * (result.ended in ("running", "interrupted"))
    for number, doubt in enumerate(doubts, 1):
        add(f"could not tell ({number})", "error", doubt)
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(safe, _tried_lines(result)))
    root = ElementTree.Element("testsuites")
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")
