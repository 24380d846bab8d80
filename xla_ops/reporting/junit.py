"""Writes a report as JUnit XML, which CI systems and Bazel read, for `--junit`.

Each case becomes a `testcase`, and the environment becomes the suite's properties. A `known` case
is a failure only in a strict report.
"""

from collections import Counter
from xml.etree import ElementTree as xml

from msgspec import structs

from xla_ops.numbers.notation import printable
from xla_ops.records.reports import Report
from xla_ops.records.results import UserResult
from xla_ops.reporting import text


def render(report: Report) -> bytes:
    outcomes = {
        "fail": "failure",
        "error": "error",
        "skipped": "skipped",
        "known": "failure" if report.strict else None,
    }
    counts = Counter(outcomes.get(result.verdict) for result in report.results)
    totals = {
        "tests": len(report.results),
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    attributes = {"name": "xla_ops", **{key: str(count) for key, count in totals.items()}}
    if times := [result.seconds for result in report.results if result.seconds is not None]:
        attributes["time"] = f"{sum(times):.3f}"
    root = xml.Element("testsuites", attributes)
    suite = xml.SubElement(root, "testsuite", attributes)
    properties = xml.SubElement(suite, "properties")
    for name, value in structs.asdict(report.environment).items():
        xml.SubElement(properties, "property", name=name, value=printable(str(value)))
    for result in report.results:
        names = {"classname": f"xla_ops.{result.op}", "name": f"{result.dtype}_{result.context}"}
        if isinstance(result, UserResult):
            names = {"classname": result.test, "name": result.id.removeprefix(f"{result.test}::")}
        if result.seconds is not None:
            names["time"] = f"{result.seconds:.3f}"
        case = xml.SubElement(
            suite, "testcase", {key: printable(name) for key, name in names.items()}
        )
        if outcome := outcomes.get(result.verdict):
            details = printable(text.details(result, strict=report.strict))
            xml.SubElement(case, outcome, message=details.partition("\n")[0]).text = details
        xml.SubElement(case, "system-out").text = printable(str(result))
    xml.indent(root)
    return bytes(xml.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
