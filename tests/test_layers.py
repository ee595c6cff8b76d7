"""Dependencies point one way, in the order of docs/architecture.md."""

import ast
from pathlib import Path

import triton_chaos

PACKAGE = Path(triton_chaos.__file__).parent
LAYERS = [
    "lazy findings text errors units address runs datatree datafile clients",
    "wire inject faultapi record watch lab admin_client serve proxy export report replay repro hunt",
    "cli plugin pytest_plugin __main__",
]
ORDER = " ".join(LAYERS).split()


def test_each_package_imports_only_from_those_before_it():
    backwards = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        importer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("triton_chaos."):
                imported = node.module.split(".")[1]
                if ORDER.index(imported) > ORDER.index(importer):
                    backwards.add((importer, imported))
    assert backwards == set()
