"""The engine's compiled modules. Their Cython sources are under ext/, and there is no Python fallback."""

from streamflow._core.base.cpython_internals import verify_dict_layout

verify_dict_layout()
