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
  - Start: [tutorial.md, concepts.md]
  - Guides: [promises.md, data.md, evaluation.md, service.md, drift.md, scale.md]
  - Recipes: [valuation.md, lab.md, soft-sensor.md, spectra.md, experiment.md]
  - Look up: [guarantees.md, benchmarks.md, methods.md, reference.md]
  - Contributing: [architecture.md, model-file.md]
