site_name: Wayword
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn, absolute_links: warn}
nav:
  - index.md
  - tutorial.md
  - Score a system: [scoring.md, metrics.md, datasets.md, checker.md]
  - Analyse results: [figures.md, queries.md, report.md]
  - Train models: [recipes.md, store.md, training.md, speaker.md, policies.md, pixels.md]
  - Use models: [models.md, agents.md, building.md]
  - Bring your own code: [api.md, simulator.md, extending.md]
  - Keep it running: [upkeep.md, clusters.md]
  - Look up: [settings.md, formats.md, papers.md, reproduction.md, benchmarks.md, checked.md]
