# The image for kubernetes.yaml. Build it in this folder, and push it to where your cluster can pull it:
#
#     docker build --tag @{image} .

FROM python:@{python}-slim
WORKDIR /app

# The packages come first, so that a change to the code does not install them again.
# requirements.txt may name a wheel that lies beside it.
COPY requirements.txt *.whl ./
RUN pip install --no-cache-dir -r requirements.txt

# The same user as in kubernetes.yaml. Keras needs a home folder.
RUN useradd --uid 1000 --create-home trainer && install --directory --owner trainer /work
# .dockerignore says which files these are.
COPY --chown=trainer . .

USER 1000
# Relative paths start here. kubernetes.yaml mounts the shared volume on it.
WORKDIR /work
ENV PYTHONUNBUFFERED=1
CMD ["python", "/app/train.py"]
