# A Beam worker with Shardwright's prep side, for --sdk_container_image. Build it from the repository's root:
#   docker build --platform linux/amd64 --file docker/prep-worker.Dockerfile --tag IMAGE .
# Its Beam version and Python minor version must be the launcher's.
FROM apache/beam_python3.11_sdk:2.78.0

WORKDIR /tmp/shardwright
COPY requirements requirements
RUN pip install --no-cache-dir --constraint requirements/dev.txt -r requirements/reader.txt \
        -r requirements/buckets.txt -r requirements/worker.txt -r requirements/commands.txt \
        -r requirements/tokenizers.txt
COPY LICENSE README.md pyproject.toml setup.cfg ./
COPY schemas schemas
COPY reader reader
COPY pipelines pipelines
COPY trainer trainer
# Without its dependencies, which would bring TensorFlow.
RUN pip install --no-cache-dir --no-deps .

# The base image's entry point, Beam's boot program, stays.
WORKDIR /
