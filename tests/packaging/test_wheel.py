"""Builds the sdist, builds a wheel from it, and tests that wheel in an environment outside the checkout."""

import zipfile

import pytest

from devkit import installs
from streamflow.languages.base import LANGUAGES

pytestmark = pytest.mark.timeout(840)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return installs.build_wheel(installs.build_sdist(tmp_path_factory.mktemp("build")), CFLAGS="-O0")


@pytest.fixture(scope="module")
def bin_directory(wheel, tmp_path_factory):
    return installs.install_package(wheel, tmp_path_factory.mktemp("installed") / "environment")


def test_wheel_contains_every_tracked_package_file(wheel):
    tracked = installs.run_isolated("git", "ls-files", "streamflow", cwd=installs.CHECKOUT).splitlines()
    with zipfile.ZipFile(wheel) as archive:
        packaged = set(archive.namelist())
    assert set(tracked) - packaged == set()
    assert {name.split("/")[0].split("-")[0] for name in packaged} == {"streamflow"}


def test_installed_package_and_checkout_give_equal_output(bin_directory, tmp_path):
    installs.check_orders_example(bin_directory, tmp_path)


@pytest.mark.parametrize("language", LANGUAGES)
def test_starter_runs_in_an_empty_directory(bin_directory, language, tmp_path):
    assert language in installs.LANGUAGES
    installs.check_starter(bin_directory, tmp_path, language)


def test_pytest_discovers_the_driver_fixture(bin_directory, tmp_path):
    installs.check_pytest_plugin(bin_directory, tmp_path)
