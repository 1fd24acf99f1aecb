//go:build e2e

package e2e

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"skiff/internal/links"
	"skiff/test/harness"
)

const (
	// A responder listens on answerPort, in all three protocols, and takes large transfers on bulkPort.
	answerPort, bulkPort = 7000, 7001
	bulkSize             = 10_000_000
	// silence is how long an answer is waited for before asking again.
	silence = time.Second
)

// respond answers in a place with its name and the client's address, until the test ends.
func respond(t *testing.T, place harness.Place, name string) {
	answer := func(client net.Addr) []byte {
		return fmt.Appendf(nil, "%s saw %s.", name, netip.MustParseAddrPort(client.String()).Addr().Unmap())
	}
	for port, serve := range map[int]func(net.Conn){
		answerPort: func(conn net.Conn) { _, _ = conn.Write(answer(conn.RemoteAddr())) },
		bulkPort: func(conn net.Conn) {
			if received, err := io.ReadAll(conn); err == nil {
				_, _ = conn.Write(received)
			}
		},
	} {
		listener := opened(t, place, func() (net.Listener, error) { return net.Listen("tcp", fmt.Sprint(":", port)) })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				go func() { serve(conn); _ = conn.Close() }()
			}
		}()
	}
	datagrams := opened(t, place, func() (net.PacketConn, error) { return net.ListenPacket("udp", fmt.Sprint(":", answerPort)) })
	go func() {
		for _, client, err := datagrams.ReadFrom(make([]byte, 16)); err == nil; _, client, err = datagrams.ReadFrom(make([]byte, 16)) {
			_, _ = datagrams.WriteTo(answer(client), client)
		}
	}()
	for _, network := range []string{"ip4:132", "ip6:132"} {
		raw := opened(t, place, func() (*net.IPConn, error) { return net.ListenIP(network, nil) })
		go func() {
			packet := make([]byte, 512)
			for size, client, err := raw.ReadFromIP(packet); err == nil; size, client, err = raw.ReadFromIP(packet) {
				if got, ok := parseSCTP(packet[:size]); ok && got.chunk == sctpInit && got.to == answerPort {
					cookie := answer(&net.UDPAddr{IP: links.AddressOf(client.IP).AsSlice()})
					_, _ = raw.WriteToIP(sctpPacket{answerPort, got.from, sctpInitAck, cookie}.bytes(), client)
				}
			}
		}()
	}
}

func opened[T io.Closer](t *testing.T, place harness.Place, open func() (T, error)) T {
	socket, err := harness.Open(place, open)
	harness.Check(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	return socket
}

// ask returns what a responder says to a new connection from a place.
func ask(place harness.Place, protocol string, address netip.Addr, port uint16) (string, error) {
	network, target, question := protocol, netip.AddrPortFrom(address, port).String(), []byte("?")
	own := uint16(20000 + sctpPorts.Add(1))
	if protocol == "sctp" {
		network, target, question = "ip:132", address.String(), sctpPacket{own, port, sctpInit, nil}.bytes()
	}
	conn, err := harness.Open(place, func() (net.Conn, error) { return net.DialTimeout(network, target, silence) })
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	if err = conn.SetDeadline(time.Now().Add(silence)); protocol != "tcp" {
		_, err = conn.Write(question)
	}
	for reply, size := make([]byte, 512), 0; err == nil; {
		if raw, isRaw := conn.(*net.IPConn); !isRaw {
			size, err = conn.Read(reply)
			return string(reply[:size]), err
		} else if size, _, err = raw.ReadFromIP(reply); err == nil {
			if got, ok := parseSCTP(reply[:size]); ok && got.chunk == sctpInitAck && got.from == port && got.to == own {
				return string(got.cookie), nil
			}
		}
	}
	return "", err
}

func awaitAnswer(t *testing.T, place harness.Place, protocol string, address netip.Addr, port uint16, wanted string) {
	t.Helper()
	harness.Eventually(t, func() error {
		answer, err := ask(place, protocol, address, port)
		if err = contains(answer, wanted, err); err != nil {
			return fmt.Errorf("%s to %s: %w", protocol, netip.AddrPortFrom(address, port), err)
		}
		return nil
	})
}

// awaitFailure waits for a connection to be refused, or with "timeout" to be dropped.
func awaitFailure(t *testing.T, place harness.Place, protocol string, address netip.Addr, port uint16, wanted string) {
	t.Helper()
	harness.Eventually(t, func() error {
		answer, err := ask(place, protocol, address, port)
		if err == nil || !strings.Contains(err.Error(), wanted) {
			return fmt.Errorf("%s to %s gave %q, %v; want %s", protocol, netip.AddrPortFrom(address, port), answer, err, wanted) //nolint:errorlint // it may be nil
		}
		return nil
	})
}

// sendBulk has 10 MB cross to a responder and back.
func sendBulk(t *testing.T, place harness.Place, address netip.Addr, port uint16) {
	t.Helper()
	conn := opened(t, place, func() (net.Conn, error) {
		return net.DialTimeout("tcp", netip.AddrPortFrom(address, port).String(), harness.Patience)
	})
	sent := make([]byte, bulkSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	harness.Check(t, conn.SetDeadline(time.Now().Add(harness.Patience)))
	_, err := conn.Write(sent)
	harness.Check(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
	if back, err := io.ReadAll(conn); err != nil || !bytes.Equal(back, sent) {
		t.Fatalf("%d bytes came back from %s: %v", len(back), address, err)
	}
}

// sctpPacket is the first or second of an association. Not every kernel has SCTP sockets,
// but each that runs a node tracks and translates such packets.
type sctpPacket struct {
	from, to uint16
	chunk    byte
	cookie   []byte
}

const sctpInit, sctpInitAck, sctpTag, sctpCookieAt = 1, 2, 77, 36

var sctpPorts atomic.Uint32

func (p sctpPacket) bytes() []byte {
	big, packet := binary.BigEndian, make([]byte, sctpCookieAt, 512)
	big.PutUint16(packet, p.from)
	big.PutUint16(packet[2:], p.to)
	if packet[12] = p.chunk; p.chunk == sctpInitAck {
		big.PutUint32(packet[4:], sctpTag)
	}
	big.PutUint16(packet[14:], uint16(sctpCookieAt-12+len(p.cookie)))
	big.PutUint32(packet[16:], sctpTag)
	big.PutUint32(packet[32:], 7<<16|uint32(4+len(p.cookie))) // a State Cookie
	packet = append(append(packet, p.cookie...), make([]byte, -len(p.cookie)&3)...)
	binary.LittleEndian.PutUint32(packet[8:], crc32.Checksum(packet, crc32.MakeTable(crc32.Castagnoli)))
	return packet
}

// parseSCTP also checks the checksum, which translation has to have mended.
func parseSCTP(packet []byte) (sctpPacket, bool) {
	if len(packet) < sctpCookieAt {
		return sctpPacket{}, false
	}
	big := binary.BigEndian
	got := sctpPacket{big.Uint16(packet), big.Uint16(packet[2:]), packet[12], bytes.TrimRight(packet[sctpCookieAt:], "\x00")}
	return got, bytes.Equal(got.bytes(), packet)
}
