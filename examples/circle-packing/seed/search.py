"""Basin hopping: shake the best packing, let it settle, and submit it whenever it is better.

Settling minimises minus the sum of radii plus a growing penalty on overlap, by L-BFGS.
If the agent has a model, it is asked how hard to shake.
"""

import json
import math
import os
import random
import runpy
import subprocess
import urllib.request
from itertools import combinations
from operator import mul

HOPS = 25


def energy(v, pairs, stiffness):
    """`v` is x, y and radius for each circle in turn. Returns the value and its gradient."""
    value, slope = -sum(v[2::3]), [0.0, 0.0, -1.0] * (len(v) // 3)
    for i, j in pairs:
        dx, dy, reach = v[i] - v[j], v[i + 1] - v[j + 1], v[i + 2] + v[j + 2]
        distance = math.hypot(dx, dy) or 1e-12
        if distance < reach:
            force = stiffness * (reach - distance)
            value += force * (reach - distance) / 2
            for axis, delta in ((0, dx), (1, dy)):
                slope[i + axis] -= force * delta / distance
                slope[j + axis] += force * delta / distance
            slope[i + 2] += force
            slope[j + 2] += force
    for i in range(0, len(v), 3):
        for at in (i, i + 1):
            side = 1 if v[at] > 0.5 else -1
            if (over := side * (v[at] - 0.5) + v[i + 2] - 0.5) > 0:
                value += stiffness * over * over / 2
                slope[at] += side * stiffness * over
                slope[i + 2] += stiffness * over
    return value, slope


def dot(a, b):
    return sum(map(mul, a, b))


def moved(a, step, b):
    return [p + step * q for p, q in zip(a, b)]


def minimise(v, stiffness, steps):
    starts = range(0, len(v), 3)
    margin = 1 if stiffness < 100 else 0.08
    pairs = [
        (i, j)
        for i, j in combinations(starts, 2)
        if math.dist(v[i : i + 2], v[j : j + 2]) < v[i + 2] + v[j + 2] + margin
    ]
    (value, slope), memory = energy(v, pairs, stiffness), []
    for _ in range(steps):
        way, weights = slope, []
        for s, y, curvature in reversed(memory):
            weights.append(dot(s, way) / curvature)
            way = moved(way, -weights[-1], y)
        scale = memory[-1][2] / dot(memory[-1][1], memory[-1][1]) if memory else 0.1 / stiffness
        way = [scale * part for part in way]
        for (s, y, curvature), weight in zip(memory, reversed(weights)):
            way = moved(way, weight - dot(y, way) / curvature, s)
        step = 1.0
        while (trial := energy(after := moved(v, -step, way), pairs, stiffness))[0] > value - 1e-12:
            if (step := step / 3) < 1e-6:
                return v
        s, y = moved(after, -1, v), moved(trial[1], -1, slope)
        if (curvature := dot(s, y)) > 1e-18:
            memory = [*memory[-4:], (s, y, curvature)]
        v, (value, slope) = after, trial
    return v


def settle(circles):
    v = [part for circle in circles for part in circle]
    for stiffness in (30, 300, 3000, 100_000):
        v = minimise(v, stiffness, 120)
    # Shrink away what overlap is left.
    centres = [(min(max(x, 0), 1), min(max(y, 0), 1)) for x, y in zip(v[::3], v[1::3])]
    radii = [max(0, min(radius, x, y, 1 - x, 1 - y)) for radius, (x, y) in zip(v[2::3], centres)]
    for i, j in combinations(range(len(radii)), 2):
        if (distance := math.dist(centres[i], centres[j])) < (reach := radii[i] + radii[j]):
            radii[i], radii[j] = radii[i] * distance / reach, radii[j] * distance / reach
    return [(x, y, radius) for (x, y), radius in zip(centres, radii)]


def shake(circles, move, jitter):
    shaken = [(x + random.gauss(0, jitter), y + random.gauss(0, jitter), radius) for x, y, radius in circles]
    for number in random.sample(range(len(shaken)), move):
        shaken[number] = (random.random(), random.random(), 0.02)
    return shaken


def advice(best):
    if "CORAL_MODEL" not in os.environ:
        return {"move": 2, "jitter": 0.02}
    question = (
        f"My 26 circles have radii adding up to {best:.4f}. How many should I move, and how far should "
        'I jitter the rest? Reply with JSON alone, like {"move": 2, "jitter": 0.02}.'
    )
    body = {"model": os.environ["CORAL_MODEL"], "messages": [{"role": "user", "content": question}]}
    with urllib.request.urlopen(
        f"{os.environ['OPENAI_BASE_URL']}/chat/completions", json.dumps(body).encode()
    ) as reply:
        return json.loads(json.load(reply)["choices"][0]["message"]["content"])


def total(circles):
    return sum(radius for _, _, radius in circles)


def main():
    best = runpy.run_path("packing.py")["pack"]()
    for hop in range(1, HOPS + 1):
        found = settle(shake(best, **advice(total(best))))
        if total(found) > total(best) + 1e-5:
            best = found
            with open("packing.py", "w") as file:
                file.write(
                    "def pack():\n    return [\n" + "".join(f"        {circle},\n" for circle in best) + "    ]\n"
                )
            if subprocess.run(["coral", "eval", "-m", f"hop {hop}: radii add up to {total(best):.5f}"]).returncode:
                return


if __name__ == "__main__":
    main()
