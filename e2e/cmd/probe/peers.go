//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"time"
)

const peerPort = 7471

// answerPeers replies to each datagram with the pod's name. Only one container
// of a pod gets the port, and one is enough.
func answerPeers() {
	conn, err := net.ListenUDP("udp6", &net.UDPAddr{Port: peerPort})
	if err != nil {
		return
	}
	name, _ := os.Hostname()
	for buffer := make([]byte, 16); ; {
		if _, from, err := conn.ReadFromUDP(buffer); err == nil {
			_, _ = conn.WriteToUDP([]byte(name), from)
		}
	}
}

// findPeer calls all nodes on a link. It tries for a while, as a new link-local
// address is unusable until duplicate detection ends.
func findPeer(link string) (string, error) {
	conn, err := net.ListenUDP("udp6", nil)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	own, _ := os.Hostname()
	buffer := make([]byte, 256)
	for range 40 {
		_, _ = conn.WriteToUDP([]byte("who"), &net.UDPAddr{IP: net.IPv6linklocalallnodes, Zone: link, Port: peerPort})
		if err := conn.SetReadDeadline(time.Now().Add(250 * time.Millisecond)); err != nil {
			return "", err
		}
		for {
			n, err := conn.Read(buffer)
			if err != nil {
				break
			}
			if name := string(buffer[:n]); name != own {
				return name, nil
			}
		}
	}
	return "", fmt.Errorf("no other pod answers on %s", link)
}
