"""The one grading path: a checkout in, and either a result or a failure of ours out."""
