from graders.task_grader import GraderConfig

__all__ = ["GraderConfig"]
