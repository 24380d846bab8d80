"""Writes a config with a deviation for each failure of a run, for a person to complete."""

import json

from xla_ops.records import Report


def draft(report: Report, extends: str) -> str:
    env = report.environment
    lines = [
        "# A draft. Each entry says what was seen. Give each its cause: it will not load without.",
        f"extends = {_string(extends)}",
    ]
    for result in report.results:
        if result.verdict == "fail" and not result.drafts:
            lines.append(
                f"\n# {result.id} fails. It can have no deviations; set bounds.{result.op} instead."
            )
        for keys in result.drafts:
            lines += [
                "\n[[deviation]]",
                f'ops = ["{result.op}"]',
                f'dtypes = ["{result.dtype}"]',
                f'contexts = ["{result.context}"]',
                f"device_kinds = [{_string(env.device_kind)}]",
                f'jax = "=={env.jax}"',
                keys,
                'cause = ""',
            ]
    return "\n".join(lines) + "\n"


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
