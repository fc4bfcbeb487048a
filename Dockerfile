FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p pegel

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 -m 700 /var/lib/pegel
COPY --from=build /source/target/release/pegel /usr/local/bin/pegel
USER 10001:10001
WORKDIR /var/lib/pegel
VOLUME /var/lib/pegel
ENV PEGEL_CONFIG=/etc/pegel/pegel.toml PEGEL_LISTEN=0.0.0.0:8080 PEGEL_LOG_FORMAT=json
EXPOSE 8080
ENTRYPOINT ["pegel"]
CMD ["serve"]
