package auth

import (
	"encoding/base64"
	"net/http"
	"strings"
)

// A browser cannot set headers on a WebSocket, so it sends its token as a subprotocol.
const (
	protocolHeader      = "Sec-WebSocket-Protocol"
	tokenProtocolPrefix = "base64url.bearer.authorization.k8s.io."
)

// takeWebSocketToken removes the token, so that no backend sees or echoes it.
func takeWebSocketToken(r *http.Request) (token string) {
	var others []string
	for _, line := range r.Header.Values(protocolHeader) {
		for protocol := range strings.SplitSeq(line, ",") {
			encoded, isToken := strings.CutPrefix(strings.TrimSpace(protocol), tokenProtocolPrefix)
			if !isToken {
				others = append(others, protocol)
			} else if decoded, err := base64.RawURLEncoding.DecodeString(encoded); err == nil {
				token = string(decoded)
			}
		}
	}
	if token != "" {
		r.Header.Set(protocolHeader, strings.Join(others, ","))
	}
	return token
}
