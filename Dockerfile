# The mesh in a container. See docs/platform.md.
FROM python:3.13-slim AS build
WORKDIR /source
COPY requirements/container.txt requirements/
RUN python -m venv /opt/intentmesh \
 && /opt/intentmesh/bin/pip install --no-cache-dir --require-hashes -r requirements/container.txt
COPY pyproject.toml README.md LICENSE ./
COPY layers/core layers/core
COPY shared shared
RUN /opt/intentmesh/bin/pip install --no-cache-dir --no-deps --no-build-isolation .

FROM python:3.13-slim
COPY --from=build /opt/intentmesh /opt/intentmesh
RUN useradd --uid 10001 --create-home mesh
USER 10001
WORKDIR /home/mesh
ENV PATH=/opt/intentmesh/bin:$PATH
EXPOSE 8420
ENTRYPOINT ["intentmesh", "serve", "--host", "0.0.0.0"]
