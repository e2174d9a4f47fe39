# `make image` builds the same image without Docker. A test keeps the two in step.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY api api
COPY cmd cmd
COPY internal internal
COPY pkg pkg
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=linux GOARCH=$TARGETARCH go build -trimpath -buildvcs=false -ldflags=-s -o /out/ ./cmd/railyard-controller ./cmd/railyard-check ./cmd/railyard-hook ./cmd/railyard-plugin ./cmd/kubectl-rdma

FROM scratch
COPY --from=build /out/ /usr/local/bin/
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/railyard-controller"]
