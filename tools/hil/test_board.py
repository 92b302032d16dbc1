"""Each step of each scenario is a test, and so is each of its budgets."""

import pytest


def test_step(result_of, path, step):
    hold(result_of(path).steps[step])


def test_budget(result_of, path, budget):
    hold(result_of(path).budgets[budget])


def hold(verdict):
    if verdict.mark != "pass":
        pytest.skip(verdict.detail) if verdict.mark == "skipped" else pytest.fail(verdict.detail, pytrace=False)
