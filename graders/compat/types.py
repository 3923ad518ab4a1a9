from graders.scores import Score, ScoreBundle, Task

__all__ = ["Score", "ScoreBundle", "Task"]
