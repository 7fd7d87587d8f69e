"""It takes its options from the environment, and never configures twice."""

import os
import subprocess
import sys

from setuptools import Distribution, setup


class Binary(Distribution):
    def has_ext_modules(self):
        return True


if "bdist_wheel" in sys.argv:
    assert os.path.exists("third_party/dep/CMakeLists.txt"), "run git submodule update"
    if not os.path.exists("build/CMakeCache.txt"):
        options = [f"-D{k}={v}" for k, v in os.environ.items() if k.startswith(("USE_", "BUILD_", "WITH_"))]
        subprocess.check_call(["cmake", "-Bbuild", f"-DCMAKE_INSTALL_PREFIX={os.getcwd()}/torch", *options])
    subprocess.check_call(
        ["cmake", "--build", "build", "--target", "install", "-j", os.getenv("MAX_JOBS", "1")]
    )
setup(name="torch", version="0", packages=["torch"], package_data={"": ["lib/*.so"]}, distclass=Binary)
