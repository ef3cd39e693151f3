# From the repository's root: docker build --file docker/Dockerfile --tag icewright .

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock README.md ./
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo install --locked --features cluster --path . --root /installed

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --home-dir /var/lib/icewright --create-home icewright
COPY --from=build /installed/bin/icewright /usr/local/bin/
COPY docker/image.toml /etc/icewright/icewright.toml
# A number, so that Kubernetes can tell that it is not root.
USER 10001
WORKDIR /var/lib/icewright
VOLUME /var/lib/icewright
EXPOSE 5433 9464
HEALTHCHECK --interval=10s --start-period=10s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:9464/health"]
ENTRYPOINT ["icewright"]
CMD ["serve", "--config", "/etc/icewright/icewright.toml"]
