# cria for CPUs, as a server on port 8080. docs/scaling.md says how to run it.
FROM debian:bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends make
WORKDIR /source
COPY . .
RUN make

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates libcurl4 libedit2 libgif7 libhwloc15 \
        libjansson4 libjpeg62-turbo libmicrohttpd12 libopenblas0-pthread libpcre2-8-0 libpng16-16 libssl3 \
        libutf8proc2 libwebp7 libwebpdemux2 libxxhash0 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home cria \
    && install --directory --owner cria /models
COPY --from=build /source/build/cria /usr/local/bin/cria
USER 10001
ENV HF_HOME=/models CRIA_CACHE=/models/cria LLAMA_ARG_HOST=0.0.0.0
EXPOSE 8080
ENTRYPOINT ["cria"]
CMD ["serve"]
