# The manual as a site, for Zensical. `./run docs` copies this to build/, where its paths start.
site_name: Halyard
docs_dir: docs
site_dir: site
strict: true
use_directory_urls: false

nav:
  - Home: index.md
  - Writing operators: [tutorial.md, dsl.md, python_dsl.md, schedules.md, tuning.md, manifest.md]
  - Calling operators: [embedding.md, python.md, program.md, cmake.md, gpu.md, platforms.md]
  - Whole models: [models.md, onnx.md, graphs.md]
  - Speed: performance.md
  - API reference:
      - operators.md
      - C and C++: api/cpp/index.html
      - Python: [api/halyard.md, api/dsl.md, api/recipes.md, api/torch.md]
  - Project: [architecture.md, source/CHANGELOG.md]

theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          # The package in the build tree has the stubs of the extension modules.
          paths: [python]
          options:
            allow_inspection: false
            docstring_style: null
            filters: ["!^_"]
            heading_level: 1
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
