# The trainer with CUDA. Build it from the repository's root, and run it with --gpus all:
#   docker build --platform linux/amd64 --file docker/trainer.Dockerfile --tag IMAGE .
# cuda.txt has the wheels of CUDA and cuDNN that TensorFlow's and-cuda extra names; the host supplies only the driver.
FROM python:3.11-slim-bookworm

WORKDIR /tmp/shardwright
COPY requirements requirements
RUN pip install --no-cache-dir --constraint requirements/dev.txt -r requirements/reader.txt \
        -r requirements/buckets.txt -r requirements/commands.txt -r requirements/trainer.txt \
        -r requirements/tokenizers.txt -r requirements/cuda.txt
COPY LICENSE README.md pyproject.toml setup.cfg ./
COPY schemas schemas
COPY reader reader
COPY pipelines pipelines
COPY trainer trainer
# Without its dependencies, which would bring Beam.
RUN pip install --no-cache-dir --no-deps .

ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
ENTRYPOINT ["trainer"]
