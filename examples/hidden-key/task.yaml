task:
  name: Durations in words
  description: |
    `seconds(text)` in durations.py turns a duration as a person would write it into whole seconds.
    "90s" is 90, "2 hours" is 7200, "1:30:00" is 5400 and "a minute and a half" is 90.
    The score is the fraction of hidden cases that it gets right.
  editable: [durations.py]

grader:
  entrypoint: graders.cases:CasesGrader
  timeout: 60
  args:
    function: durations.py:seconds
    cases: answers.json

run:
  stop:
    score_threshold: 1
    max_real_attempts: 20
