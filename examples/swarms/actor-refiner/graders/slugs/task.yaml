task:
  name: Slugs
  description: The score is the fraction of hidden titles that `slugify` in skills/slugs.py gets right.

grader:
  entrypoint: graders.cases:CasesGrader
  timeout: 60
  args:
    function: skills/slugs.py:slugify
