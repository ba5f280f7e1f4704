site_name: Wayword
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn, absolute_links: warn}
nav:
  - index.md
  - Start: [tutorial.md]
  - Scoring: [scoring.md, metrics.md, datasets.md, figures.md, ratings.md, checker.md, queries.md, report.md]
  - Your own code: [api.md, models.md, agents.md, simulator.md, architecture.md]
  - Training: [fetch.md, recipes.md, store.md, settings.md, speaker.md, policies.md, gpu.md, pixels.md, building.md]
  - Operating: [upkeep.md, schedules.md, clusters.md]
  - Reference: [papers.md, formats.md, benchmarks.md]
