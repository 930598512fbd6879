# The builder needs Go, a shell and CA certificates. It runs on the build machine's platform and cross-compiles.
ARG BUILDER=golang:1.26
FROM --platform=$BUILDPLATFORM $BUILDER AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /router ./cmd/router

FROM scratch
LABEL org.opencontainers.image.title=kvrouter org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /router /src/LICENSE /
USER 65532:65532
ENV ROUTER_LISTEN=:8080 ROUTER_ADMIN_LISTEN=:8081
EXPOSE 8080 8081
HEALTHCHECK --interval=10s --timeout=5s CMD ["/router", "health"]
ENTRYPOINT ["/router"]
CMD ["serve"]
