"""Skills to import, and agents that are shell scripts."""

import subprocess
import textwrap

# It runs its prompt, so a test says in a prompt what the agent does.
OBEDIENT = ("--command", "sh")


def page(name, description="Does a thing.", body="", **metadata):
    lines = "".join(f"  {key.replace('role', 'disco-role')}: {value}\n" for key, value in metadata.items())
    return (
        f"---\nname: {name}\ndescription: {description}\n{'metadata:' + chr(10) + lines if lines else ''}---\n{body}\n"
    )


def skill(name, *arguments, **metadata):
    return {f"{name}/SKILL.md": page(name, *arguments, **metadata)}


def git(folder, *words, **options):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    done = subprocess.run(["git", "-C", folder, *identity, *words], capture_output=True, check=True, **options)
    return done.stdout.decode().strip()


def commit(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=change")
    return folder


def ask(appliance, script, *options, code=0):
    return appliance.json("ask", *options, *OBEDIENT * ("--resume" not in options), textwrap.dedent(script), code=code)


def script_file(appliance, source):
    (path := appliance.new_folder() / "flow.py").write_text(textwrap.dedent(source))
    return path


def workflow(appliance, source, *options, code=0):
    harness = () if {"--command", "--harness"} & set(options) else OBEDIENT
    return appliance.json("workflow", "run", script_file(appliance, source), *harness, *options, code=code)
