task:
  name: Count primes, in C
  description: |
    primes.c reads a number n, up to 2,000,000, and prints how many primes are less than n.
    Make it fast. It is built with `cc -O2`, and the score is its time in seconds on five numbers.
  image: c
  editable: [primes.c]

grader:
  direction: minimize
  timeout: 120

run:
  stop:
    max_real_attempts: 20
