//go:build linux

package plugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"railyard.dev/railyard/internal/metrics"
)

// serveHTTP serves until the context ends. An empty address is nowhere.
func serveHTTP(ctx context.Context, network, address string, handler http.Handler) error {
	if address == "" {
		return nil
	}
	if network == "unix" {
		if err := os.Remove(address); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return fmt.Errorf("choose an address that is free: %w", err)
	}
	if socket, ok := listener.(*net.UnixListener); ok {
		// By the time that this process stops, the name may be its successor's.
		socket.SetUnlinkOnClose(false)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 5 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func metricsHandler(registry *prometheus.Registry, publisher *publisher) http.Handler {
	s := scraper{publisher: publisher, owners: &owners{client: publisher.cluster.client}}
	registry.MustRegister(metrics.Ports(s.ports), metrics.Gauges(s.gauges), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	// One odd counter must not cost the rest.
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 4}))
	return mux
}
