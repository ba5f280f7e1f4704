from wayword.training.engine.task import Arguments as Batch  # noqa: F401
