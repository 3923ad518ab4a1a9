about: Python, Git, curl and ripgrep
debian: [python3, python3-pip, python3-venv, git, curl, ca-certificates, tzdata, netbase, procps, ripgrep]
