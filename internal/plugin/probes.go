//go:build linux

package plugin

import (
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/dynamic-resource-allocation/kubeletplugin"
)

// probes answers the kubelet's liveness and readiness checks. A node without
// RDMA hardware is ready: its RDMANode reports that.
type probes struct {
	publisher *publisher
	helper    atomic.Pointer[kubeletplugin.Helper]
}

func (p *probes) live() error {
	limit := p.publisher.options.RescanInterval + 3*syncTimeout
	if last := p.publisher.lastRound.Load(); last != nil && time.Since(*last) > limit {
		return fmt.Errorf("the node has not been scanned since %s", last.Format(time.RFC3339))
	}
	return nil
}

func (p *probes) ready() error {
	helper := p.helper.Load()
	if helper == nil {
		return errors.New("waiting for the API server")
	}
	if status := helper.RegistrationStatus(); status == nil || !status.GetPluginRegistered() {
		return fmt.Errorf("the kubelet has not registered the plugin: check that %s is its root directory", p.publisher.options.KubeletDir)
	}
	if !p.publisher.hasPublished.Load() {
		return errors.New("the node's devices are not published yet")
	}
	return nil
}

func (p *probes) handler() http.Handler {
	mux := http.NewServeMux()
	for path, check := range map[string]func() error{"/healthz": p.live, "/readyz": p.ready} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			if err := check(); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
			}
		})
	}
	return mux
}
