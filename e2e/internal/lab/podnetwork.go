//go:build linux

package lab

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/net/dns/dnsmessage"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const clusterDomain = "cluster.local"

func podSubnet(node int) *net.IPNet {
	return &net.IPNet{IP: net.IPv4(10, 244, byte(node), 0), Mask: net.CIDRMask(24, 32)}
}

// ConnectPods lets the pods of all nodes reach each other by their ordinary interfaces. Until the
// context ends, it also stands in for the cluster's DNS server, for the pods of headless Services.
func (l *Lab) ConnectPods(ctx context.Context) error {
	for from := range l.nodeCount() {
		for to := range l.nodeCount() {
			if from == to {
				continue
			}
			if err := l.routeToPods(from, to); err != nil {
				return fmt.Errorf("route from %s to the pods of %s: %w", NameOfNode(from), NameOfNode(to), err)
			}
		}
	}
	var socket net.PacketConn
	if err := l.Enter(func() (err error) {
		socket, err = net.ListenPacket("udp4", net.JoinHostPort(serviceIP, "53"))
		return err
	}); err != nil {
		return fmt.Errorf("listen for DNS queries: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	go l.serveDNS(ctx, socket)
	return nil
}

func (l *Lab) routeToPods(from, to int) error {
	if from > l.options.MoreNodes {
		_, err := l.InGuest(from, fmt.Sprintf("ip route add %s via %s", podSubnet(to), nodeIP(to)))
		return err
	}
	return l.EnterNode(from, func() error {
		return netlink.RouteAdd(&netlink.Route{Dst: podSubnet(to), Gw: net.ParseIP(nodeIP(to))})
	})
}

// serveDNS answers queries until the socket is closed.
func (l *Lab) serveDNS(ctx context.Context, socket net.PacketConn) {
	buffer := make([]byte, 1500)
	for {
		length, sender, err := socket.ReadFrom(buffer)
		if err != nil {
			return
		}
		var query dnsmessage.Message
		if query.Unpack(buffer[:length]) != nil || len(query.Questions) != 1 {
			continue
		}
		reply := l.answerDNS(ctx, query)
		// A resolver that gets no reply asks again.
		if packet, err := reply.Pack(); err == nil {
			_, _ = socket.WriteTo(packet, sender)
		}
	}
}

func (l *Lab) answerDNS(ctx context.Context, query dnsmessage.Message) dnsmessage.Message {
	question := query.Questions[0]
	reply := dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
	address, err := l.lookUpPod(ctx, question.Name.String())
	switch {
	case err != nil:
		reply.RCode = dnsmessage.RCodeServerFailure
	case !address.Is4():
		reply.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		reply.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET},
			Body:   &dnsmessage.AResource{A: address.As4()},
		}}
	}
	return reply
}

// lookUpPod resolves a name of the form HOST.SERVICE.NAMESPACE.svc.cluster.local. It returns the zero address if no ready pod has the name.
func (l *Lab) lookUpPod(ctx context.Context, name string) (netip.Addr, error) {
	name, inCluster := strings.CutSuffix(name, ".svc."+clusterDomain+".")
	parts := strings.Split(name, ".")
	if !inCluster || len(parts) != 3 {
		return netip.Addr{}, nil
	}
	host, service, namespace := parts[0], parts[1], parts[2]
	var list discoveryv1.EndpointSliceList
	if err := l.Client.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels{discoveryv1.LabelServiceName: service}); err != nil {
		return netip.Addr{}, err
	}
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			ready := endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready
			if ready && endpoint.Hostname != nil && *endpoint.Hostname == host {
				return netip.ParseAddr(endpoint.Addresses[0])
			}
		}
	}
	return netip.Addr{}, nil
}
