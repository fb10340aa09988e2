# From the repository's root: docker build -f deploy/Dockerfile -t a2a-trust-broker:0.4.0 .
ARG BASE=python:3.15-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY broker broker
COPY policies policies
RUN python -m venv /opt/broker \
    && /opt/broker/bin/pip install --no-cache-dir --constraint requirements.lock ".[postgres,mcp,sql]"

FROM ${BASE}
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/broker --shell /usr/sbin/nologin broker \
    && install -d -o broker -g broker -m 0700 /var/lib/broker
COPY --from=build /opt/broker /opt/broker
ENV PATH=/opt/broker/bin:$PATH BROKER_DIR=/var/lib/broker
USER 10001:10001
EXPOSE 7443 7444 7445
ENTRYPOINT ["broker"]
CMD ["serve"]
