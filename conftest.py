"""Completes the `thorough` marks of tests/helpers.py, and speeds up the collection of tests."""

import fnmatch
import gc
import inspect
import os

import pytest

# The tests leave nothing in the cache of whoever runs them.
os.environ["XLA_OPS_CACHE"] = "off"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Collecting makes many objects that live to the end. The garbage collector would go through
    # all of them again and again, both now and during the tests.
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    # The examples are for users to copy, so they carry none of our marks.
    if item.path.parent.name == "examples":
        item.add_marker("thorough")
    if mark := item.get_closest_marker("thorough_except"):
        method = inspect.unwrap(item.function).__name__
        case = item.name.removeprefix(method).lstrip("_")
        if not any(fnmatch.fnmatchcase(case, pattern) for pattern in mark.args):
            item.add_marker("thorough")
