"""Runs the tests that use the `simulator` fixture in a second pytest process, and reports them in this one.

A process has one CUDA driver for life. In this one it would give every other test a GPU, or hide a real one.
"""

import gc
import json
import os
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from functools import cache
from tempfile import TemporaryFile

import pytest

from support import simulator as simulation
from uavdet_engines import cuda

REPORTS = "SIMULATOR_REPORTS_FD"  # set in the second process
IS_SIMULATED = REPORTS in os.environ
CONFIG = []


@pytest.fixture(scope="session")
def simulator():
    if not simulation.is_installed():
        pytest.skip(simulation.MISSING)
    return simulation.activate()


@pytest.fixture
def simulated_gpu(simulator):
    with closing(cuda.Gpu()) as gpu:
        yield gpu


@pytest.fixture(autouse=True)
def no_driver_faults():
    """Fails a test that makes a wrong call to the driver, or leaves more allocated than it found."""
    if not IS_SIMULATED:
        yield
        return
    driver = simulation.activate()
    gc.collect()
    before = driver.simulator_leaks()
    yield
    gc.collect()
    assert not driver.simulator_faults()
    assert before or not driver.simulator_leaks()  # a fixture of wider scope may hold the device open


def is_delegated(item):
    parameters = getattr(item, "callspec", None) and item.callspec.params
    uses = "simulator" in item.fixturenames or (parameters or {}).get("any_gpu") == "simulator"
    return uses and not IS_SIMULATED and simulation.is_installed()


def pytest_configure(config):
    CONFIG.append(config)


def pytest_collection_modifyitems(items):
    items.sort(key=is_delegated)  # last, so that no fixture here waits for a test that does not run here


def pytest_runtest_logreport(report):
    if IS_SIMULATED:
        [config] = CONFIG
        data = config.hook.pytest_report_to_serializable(config=config, report=report)
        with open(int(os.environ[REPORTS]), "a", closefd=False) as file:
            print(json.dumps(data), file=file)


@cache
def run_delegated(session):
    """Each test's reports, and the second process's output."""
    config, reports = session.config, defaultdict(list)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    command += [item.nodeid for item in session.items if is_delegated(item)]
    with TemporaryFile("w+") as file:
        environment = os.environ | {REPORTS: str(file.fileno())}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "pass_fds": [file.fileno()]}
        output = subprocess.run(command, cwd=config.rootpath, env=environment, text=True, **pipes).stdout
        file.seek(0)
        for line in file:
            report = config.hook.pytest_report_from_serializable(config=config, data=json.loads(line))
            if isinstance(report.longrepr, list):  # a skip's place and reason
                report.longrepr = tuple(report.longrepr)
            reports[report.nodeid].append(report)
    return reports, output


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtestloop(session):
    if any(map(is_delegated, session.items)) and not session.config.option.collectonly and not session.testsfailed:
        run_delegated(session)  # here, no one test's time limit applies
    return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item):
    if not is_delegated(item):
        return None
    reports, output = run_delegated(item.session)
    reports = reports[item.nodeid]
    if not any(report.when == "teardown" for report in reports):
        fault = f"The simulated process ended early:\n{output[:4000]}"
        reports = [pytest.TestReport(item.nodeid, item.location, {}, "failed", fault, "call")]
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True
