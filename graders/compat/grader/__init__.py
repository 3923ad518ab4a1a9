from graders.task_grader import TaskGrader

__all__ = ["TaskGrader"]
