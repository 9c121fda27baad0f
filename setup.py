"""Builds every module under ext/. Package metadata is in pyproject.toml."""

import os
import shlex
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class CythonBuild(build_ext):
    """Runs Cython in the build_ext step, so that building an sdist does not translate any module."""

    def run(self):
        translated = cythonize(
            self.extensions,
            include_path=["ext"],
            build_dir="build/cython",
            compiler_directives={"language_level": 3, "binding": False, "auto_pickle": False},
            nthreads=os.cpu_count() if sys.platform == "linux" else 0,
        )
        for extension, result in zip(self.extensions, translated, strict=True):
            vars(extension).update(vars(result))
        super().run()


# CFLAGS is repeated after the defaults, because the compiler uses the last occurrence of a flag.
flags = ["-O2", "-ftree-vectorize", "-fno-plt", "-g0", *shlex.split(os.environ.get("CFLAGS", ""))]

setup(
    ext_modules=[
        Extension(
            ".".join(source.relative_to("ext").with_suffix("").parts), [str(source)], extra_compile_args=flags
        )
        for source in sorted(Path("ext").rglob("*.pyx"))
    ],
    cmdclass={"build_ext": CythonBuild},
    options={"build_ext": {"parallel": os.cpu_count()}},
)
