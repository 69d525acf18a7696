"""What mypy says of a user's code."""

import doctest
import re
import subprocess
import sys

from support import ROOT

import separatrix as sx

ESTIMATORS = [name for name in sx.__all__ if hasattr(getattr(sx, name), "fit")]
MISTAKES = [
    *(f"sx.{name}(tool=1e-3)" for name in ESTIMATORS),
    "sx.LogisticRegression(C='high')",
    "sx.LogisticRegresion()",
    "sx.SVC().fit([[0], [1]], [0, 1]).certificate_.statuss",
    "sx.verify(sx.SVC(), [[0]], [0], exactly=True)",
]


def test_mypy_accepts_the_readme_and_catches_each_mistake(tmp_path):
    text = (ROOT / "README.md").read_text("utf-8")
    readme = "".join(example.source for example in doctest.DocTestParser().get_examples(text))
    assert "certificate_.status" in readme
    (tmp_path / "readme.py").write_text(readme, "utf-8")
    (tmp_path / "mistakes.py").write_text("\n".join(["import separatrix as sx", *MISTAKES]))
    # scikit-learn has no types, so any user of it passes the first of these.
    options = ["--ignore-missing-imports", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, "readme.py", "mistakes.py"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    errors = set(re.findall(r"^(\S+):(\d+): error", out, re.MULTILINE))
    assert errors == {("mistakes.py", str(line + 2)) for line in range(len(MISTAKES))}, out
