"""Write the manual's Python examples into a folder, one file for each page, for mypy to check."""

import re
import sys
from pathlib import Path

DOCS, folder = Path(__file__).parent, Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    (folder / f"page_{page.stem.replace('-', '_')}.py").write_text("\n".join(blocks), "utf-8")
