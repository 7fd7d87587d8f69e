from setuptools import setup

setup(name="op_names", version="1", py_modules=["op_names"])
