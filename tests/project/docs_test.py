"""Runs the Python in the README and the docs."""

import contextlib
import re
import runpy
import unittest

from absl.testing import absltest, parameterized

from tests.helpers import ROOT, scratch, thorough

BLOCKS = {
    page.stem: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@thorough
class DocsTest(parameterized.TestCase):
    @parameterized.named_parameters(
        (f"_{name}", blocks) for name, blocks in BLOCKS.items() if blocks
    )
    def test_the_code_runs_and_its_tests_pass(self, blocks):
        (script := scratch(self) / "page.py").write_text("\n".join(blocks))
        with contextlib.chdir(script.parent):
            names = runpy.run_path(str(script))
        classes = [
            value
            for value in names.values()
            if isinstance(value, type) and issubclass(value, unittest.TestCase)
        ]
        result = unittest.TestSuite(
            map(unittest.defaultTestLoader.loadTestsFromTestCase, classes)
        ).run(unittest.TestResult())
        self.assertEmpty(result.errors + result.failures)


if __name__ == "__main__":
    absltest.main()
