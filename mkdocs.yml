site_name: demur
site_dir: build/site
use_directory_urls: false
strict: true
theme:
  name: mkdocs
  highlightjs: false
plugins: [search]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Start: [tutorial.md, valuation.md, lab.md, soft-sensor.md]
  - Promises: [promises.md, guarantees.md, distribution.md, picking.md, over-time.md]
  - In use: [files.md, reports.md, deploying.md, monitoring.md, onnx.md, model-file.md, scale.md]
  - Models: [models.md, spectra.md, criteria.md, robust.md, pointwise.md, papers.md]
  - Look up: [reference.md, cli.md, limits.md, benchmarks.md, architecture.md]
