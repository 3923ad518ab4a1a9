from math import factorial

TERMS = 1


def approximate(x):
    return sum((-1) ** n * x ** (2 * n + 1) / factorial(2 * n + 1) for n in range(TERMS))
