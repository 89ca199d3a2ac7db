# docker build -t makeway .
# docker run -p 127.0.0.1:8000:8000 -v makeway:/data -e MAKEWAY_API_KEY=KEY makeway [MODEL]
FROM python:3.12-bookworm AS build
RUN python -m venv /opt/makeway
ENV PATH=/opt/makeway/bin:$PATH
WORKDIR /source
COPY pyproject.toml constraints.txt ./
COPY scripts/install_llama.py scripts/graphics_cards.py scripts/*.cmake scripts/
# For any CPU with AVX2, since an image seldom runs where it was built.
RUN CMAKE_ARGS=-DGGML_NATIVE=OFF python scripts/install_llama.py
COPY README.md LICENSE ./
COPY kernels kernels
COPY src src
RUN pip install --no-cache-dir -c constraints.txt '.[documents,parquet]'

FROM python:3.12-slim-bookworm
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home makeway && install -d -o makeway /data
COPY --from=build /opt/makeway /opt/makeway
ENV PATH=/opt/makeway/bin:$PATH MAKEWAY_HOME=/data/makeway HF_HOME=/data/huggingface
USER makeway
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["makeway", "serve", "--host", "0.0.0.0"]
