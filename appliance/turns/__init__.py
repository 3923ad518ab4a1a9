"""The one turn loop: mail in, one harness invocation in a fresh sandbox, an outcome out."""
