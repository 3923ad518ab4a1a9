"""What the scripted model of the swarm demo says: a shell script, chosen by who asks and what they were sent."""

HARNESS = """\
import json, os, subprocess, sys, urllib.request
asked = {"model": os.environ["CORAL_MODEL"], "messages": [{"role": "user", "content": sys.stdin.read()}]}
request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(asked).encode())
request.add_header("content-type", "application/json")
answer = json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
sys.exit(subprocess.call(["sh", "-ec", answer]))
"""
SMALL = "scripted-small"
LARGE = "scripted-large"
LESSON = "Titles have punctuation and extra spaces."

WRITE = """\
mkdir -p skills
cat > skills/slugs.py <<'END'
import re
from unicodedata import normalize

def slugify(title):
    return {body}
END
git add -A && git commit -qm 'Write slugify'
coral send --to refiner --text 'I wrote slugify.'
"""
FIRST_TRY = 'title.lower().replace(" ", "-")'
AFTER_LESSON = '"-".join(re.findall("[a-z0-9]+", title.lower()))'
BY_LARGE_MODEL = (
    '"-".join(re.findall("[a-z0-9]+", normalize("NFKD", title).encode("ascii", "ignore").decode().lower()))'
)
LEARN = f"echo '- {LESSON}' >> memory/lessons.md && git commit -qam 'Learn a lesson'"
REFINE = f"""\
coral send --to actor --text '{LESSON}'
coral definition | sed '0,/{SMALL}/s//{LARGE}/' > /tmp/proposal.json
coral propose --file /tmp/proposal.json
"""


def answer(model: str, prompt: str) -> str:
    *context, messages = prompt.split("[user]")
    if "# Refiner" in prompt:
        return "true" if "This is a Fork" in prompt else REFINE
    if LESSON in messages:
        return LEARN
    if model == LARGE:
        return WRITE.format(body=BY_LARGE_MODEL)
    return WRITE.format(body=AFTER_LESSON if LESSON in "".join(context) else FIRST_TRY)
