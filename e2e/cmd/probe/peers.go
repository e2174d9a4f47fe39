//go:build linux

package main

import (
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

const peerPort = 7471

// answerPeers replies to each datagram with the pod's name and the interface that
// it came in by. Only one container of a pod gets the port, and one is enough.
func answerPeers() {
	name, _ := os.Hostname()
	answer := func(index int) []byte {
		link, err := net.InterfaceByIndex(index)
		check(err)
		return []byte(name + " " + link.Name)
	}
	if conn, err := net.ListenUDP("udp4", &net.UDPAddr{Port: peerPort}); err == nil {
		go func() {
			packets := ipv4.NewPacketConn(conn)
			check(packets.SetControlMessage(ipv4.FlagInterface|ipv4.FlagDst, true))
			for buffer := make([]byte, 16); ; {
				if _, in, from, err := packets.ReadFrom(buffer); err == nil {
					_, _ = packets.WriteTo(answer(in.IfIndex), &ipv4.ControlMessage{Src: in.Dst}, from)
				}
			}
		}()
	}
	conn, err := net.ListenUDP("udp6", &net.UDPAddr{Port: peerPort})
	if err != nil {
		return
	}
	packets := ipv6.NewPacketConn(conn)
	check(packets.SetControlMessage(ipv6.FlagInterface|ipv6.FlagDst, true))
	for buffer := make([]byte, 16); ; {
		if _, in, from, err := packets.ReadFrom(buffer); err == nil {
			out := &ipv6.ControlMessage{}
			if !in.Dst.IsMulticast() {
				out.Src = in.Dst
			}
			_, _ = packets.WriteTo(answer(in.IfIndex), out, from)
		}
	}
}

// ask sends a few datagrams from an address, or from any, and returns the first answer.
func ask(from, to string) (string, error) {
	return call(&net.UDPAddr{IP: net.ParseIP(from)}, &net.UDPAddr{IP: net.ParseIP(to), Port: peerPort}, 8, func(string) bool { return true })
}

// findPeer calls all nodes on a link, and returns the name of another pod.
func findPeer(link string) (string, error) {
	own, _ := os.Hostname()
	answer, err := call(nil, &net.UDPAddr{IP: net.IPv6linklocalallnodes, Zone: link, Port: peerPort}, 40,
		func(answer string) bool { return !strings.HasPrefix(answer, own+" ") })
	name, _, _ := strings.Cut(answer, " ")
	return name, err
}

func call(from, to *net.UDPAddr, tries int, wanted func(answer string) bool) (string, error) {
	conn, err := net.ListenUDP("udp", from)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	buffer := make([]byte, 256)
	for range tries {
		_, _ = conn.WriteToUDP([]byte("who"), to)
		if err := conn.SetReadDeadline(time.Now().Add(250 * time.Millisecond)); err != nil {
			return "", err
		}
		for n, err := conn.Read(buffer); err == nil; n, err = conn.Read(buffer) {
			if wanted(string(buffer[:n])) {
				return string(buffer[:n]), nil
			}
		}
	}
	return "", fmt.Errorf("nobody answers at %s", to)
}
