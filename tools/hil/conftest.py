"""The harness's options, and its two reports."""

import functools
from pathlib import Path

import pytest

from edgecl.errors import InputError
from hil import report, rigs, runner
from hil.budgets import TABLE

HERE = Path(__file__).parent


def pytest_addoption(parser):
    add = parser.getgroup("edgecl's harness").addoption
    add("--port", help="a real microcontroller with the reference firmware (default: simulate one)")
    add("--scenario", action="append", type=Path, help="run this file instead of ours; may be repeated")
    add("--data", type=Path, default=HERE.parents[2] / "shared/data", help="where scenarios' data folders are")
    add("--kills", type=int, default=5, help="how many times `fault kill` strikes")
    add("--seed", type=int, default=0)
    add("--no-timing", action="store_true", help="on a shared machine: report speed and heat, but do not judge them")
    add("--out", type=Path, default=Path("hil-report"), help="the folder for report.html and junit.xml")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    config.option.xmlpath = config.option.xmlpath or str(config.option.out / "junit.xml")


def pytest_generate_tests(metafunc):
    paths = metafunc.config.option.scenario or sorted(HERE.glob("scenarios/*.toml"))
    try:
        steps = {path.absolute(): runner.read(path).steps for path in paths}
    except InputError as error:
        pytest.fail(str(error), pytrace=False)
    if "step" in metafunc.fixturenames:
        cases = [(path, index, f"{index + 1} {step}") for path in steps for index, step in enumerate(steps[path])]
    else:
        cases = [(path, name, name) for path in steps for name in TABLE]
    names = ["path", "step" if "step" in metafunc.fixturenames else "budget"]
    metafunc.parametrize(names, [pytest.param(path, value, id=f"{path.stem}: {name}") for path, value, name in cases])


@pytest.fixture(scope="session")
def result_of(pytestconfig, tmp_path_factory):
    """Runs each scenario the first time that it is asked about."""
    option, results = pytestconfig.option, []
    built = functools.cache(lambda: rigs.build(tmp_path_factory.mktemp("firmware")))
    settings = runner.Settings(
        rig=lambda: rigs.RealRig(option.port) if option.port else rigs.SimulatedRig(built()),
        data=option.data,
        kills=option.kills,
        seed=option.seed,
        is_timing=not option.no_timing,
    )

    @functools.cache
    def run(path):
        results.append(result := runner.Result(path.stem, runner.read(path)))
        runner.run(result, path.parent, tmp_path_factory.mktemp("scenario"), settings)
        return result

    yield run
    option.out.mkdir(parents=True, exist_ok=True)
    (option.out / "report.html").write_text(report.html(results, option.port or "simulated"), "utf-8")
    for result in results:
        if result.trial:
            (option.out / f"{result.name}.log").write_bytes(result.trial.service.log.read_bytes())


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.write_line(f"The report is {config.option.out / 'report.html'}")
