# The trainer with CUDA. Build it from the repository's root, and run it with --gpus all:
#   docker build --file docker/trainer.Dockerfile --tag IMAGE .
# TensorFlow's and-cuda extra brings CUDA and cuDNN as wheels; the host supplies only the driver.
FROM python:3.11-slim-bookworm

WORKDIR /tmp/shardwright
COPY requirements/dev.txt requirements/cuda.txt ./
RUN pip install --no-cache-dir --constraint dev.txt --constraint cuda.txt \
        "tensorflow[and-cuda]" click google-cloud-storage google-crc32c keras numba numpy pyarrow pydantic rich \
        tensorboard tokenizers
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
