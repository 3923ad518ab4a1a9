# The supervisor, for the host's Docker daemon. docs/operations.md has the command that runs it.
# BASE is Debian 12 or later, with whatever apt, pip and certificate settings your network needs.
ARG BASE=debian:12-slim

FROM ${BASE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3-venv
RUN python3 -m venv /opt/appliance
COPY requirements.lock /source/
RUN /opt/appliance/bin/pip download --quiet --require-hashes --requirement /source/requirements.lock --dest /wheels
COPY . /source
RUN /opt/appliance/bin/pip install --quiet --no-index --find-links /wheels /source

FROM ${BASE}
# These build the sandboxes' images, from the sources in apt's lists, so the lists stay. npm is for harnesses.
ARG TOOLS="mmdebstrap npm"
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates python3 e2fsprogs mount ${TOOLS} && apt-get clean
COPY --from=build /opt/appliance /opt/appliance
ENV PATH=/opt/appliance/bin:$PATH APPLIANCE_HOME=/var/lib/appliance APPLIANCE_ENGINE=docker
HEALTHCHECK CMD ["appliance", "health"]
ENTRYPOINT ["appliance"]
CMD ["start"]
