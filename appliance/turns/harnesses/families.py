"""What a model's name says about how to call it. Pi and OpenCode know nothing of a custom provider's models.

Each rule lists the old generations, so that a model released later is treated like the newest.
"""

import re
from typing import Literal

Api = Literal["messages", "chat", "responses"]


def is_openai_reasoner(model: str) -> bool:
    """Return whether this is GPT-5 or later, or of the o series.

    On Chat Completions they reject `max_tokens`, and the newest reject tools.
    """
    if generation := re.match(r"gpt-(\d+)", model):
        return 5 <= int(generation[1]) < 35 and "-chat" not in model  # Azure calls GPT-3.5 gpt-35
    return bool(re.match(r"o\d+(-|$)", model))


def thinks_adaptively(model: str) -> bool:
    """Return whether this is Claude 4.6 or later, which take an effort.

    From 4.7 on they reject a budget of thinking tokens.
    """
    if not model.startswith("claude"):
        return False
    version = re.search(r"-(\d)(?:[-.](\d))?(?!\d)", model)
    return not version or (int(version[1]), int(version[2] or 0)) >= (4, 6)


def sees_images(model: str) -> bool:
    return model.startswith("claude") or is_openai_reasoner(model)


def api_of(model: str) -> Api:
    """Return the API to call a model with. The fallback is Chat Completions, which every compatible server speaks."""
    if model.startswith("claude"):
        return "messages"
    return "responses" if is_openai_reasoner(model) else "chat"
