"""Composes this agent's prompt for each turn. Edit it to change what you are told."""


def compose(context):
    *standing, messages = context.default()
    return [*standing, {"role": "user", "content": context.read("memory/lessons.md")}, messages]
