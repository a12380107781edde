import ast
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_imports_go_down_the_table_of_the_architecture_page():
    page = (ROOT / "docs/architecture.md").read_text()
    folders = re.findall(r"^\| `(?:python/)?(srap\S*)/` \|", page, re.MULTILINE)
    layers = [folder.replace("/", ".") + "." for folder in folders]

    def layer(module):
        within = [name for name in layers if f"{module}.".startswith(name)]
        return layers.index(max(within, key=len)) if within else None

    upward = []
    for path in [*ROOT.glob("python/srap/*/**/*.py"), *ROOT.glob("srap_ext/*.py")]:
        own = layer(".".join(path.relative_to(ROOT).parts).removeprefix("python."))
        assert own is not None, f"the table lacks {path.parent}"
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom | ast.Import):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for name in (start + alias.name for alias in node.names):
                    if (other := layer(name)) is not None and other < own:
                        upward.append(f"{path.name} imports {name}")
    assert not upward
