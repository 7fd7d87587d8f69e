"""It works only in the build folder."""

import re
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup


class Binary(Distribution):
    def has_ext_modules(self):
        return True


name = "onnxruntime"
if "--wheel_name_suffix=gpu" in sys.argv:
    sys.argv.remove("--wheel_name_suffix=gpu")
    name += "-gpu"
    (cuda,) = (word for word in sys.argv if re.fullmatch(r"--cuda_version=\d+\.\d+", word))
    sys.argv.remove(cuda)
subprocess.check_call(["strip", "onnxruntime/libstate.so"])
version = Path("VERSION_NUMBER").read_text().strip()
setup(name=name, version=version, packages=["onnxruntime"], package_data={"": ["*.so"]}, distclass=Binary)
