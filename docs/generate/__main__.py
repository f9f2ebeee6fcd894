"""`make docs`: writes the files that are generated from the code."""

from docs.generate import ROOT, generated_files

for name, text in generated_files().items():
    (ROOT / name).write_text(text)
    print(f"Wrote {name}")
