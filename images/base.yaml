about: Python, Git and curl
debian: [python3, python3-pip, python3-venv, git, curl, ca-certificates, tzdata, netbase]
