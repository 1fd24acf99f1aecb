package ssh

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"skiff/internal/yamlfile"
)

// Settings go before the user's own ssh configuration. Each is optional.
type Settings struct {
	User       string `yaml:"user,omitempty"`
	Port       string `yaml:"port,omitempty"`
	Key        string `yaml:"key,omitempty"`
	Jump       string `yaml:"jump,omitempty"`
	Config     string `yaml:"config,omitempty"`
	KnownHosts string `yaml:"known-hosts,omitempty"`
	// HostKeys is AcceptNew, or else only known hosts are accepted.
	HostKeys string `yaml:"host-keys,omitempty"`
}

// AcceptNew trusts a host's key at the first contact, and never a changed one.
const AcceptNew = "accept-new"

// Setters read the keys. path makes a path absolute.
func (s *Settings) Setters(path func(string) (string, error)) yamlfile.Setters {
	return yamlfile.Setters{
		"user": yamlfile.Parsed(&s.User, parseUser), "port": yamlfile.Parsed(&s.Port, parsePort),
		"key": yamlfile.Parsed(&s.Key, path), "config": yamlfile.Parsed(&s.Config, path), "known-hosts": yamlfile.Parsed(&s.KnownHosts, path),
		"jump": yamlfile.Parsed(&s.Jump, func(text string) (string, error) {
			for hop := range strings.SplitSeq(text, ",") {
				if _, err := ParseHost(hop); err != nil {
					return "", err
				}
			}
			return text, nil
		}),
		"host-keys": yamlfile.Parsed(&s.HostKeys, func(text string) (string, error) {
			if text != "known" && text != AcceptNew {
				return "", fmt.Errorf("%q is neither known nor %s", text, AcceptNew)
			}
			return text, nil
		}),
	}
}

// plainWord cannot be taken for an option, nor by a shell for more than a word.
func plainWord(text string) bool { return regexp.MustCompile(`^[\w:][\w.:@-]*$`).MatchString(text) }

func parseUser(text string) (string, error) {
	if !plainWord(text) {
		return "", fmt.Errorf("%q is not a user's name", text)
	}
	return text, nil
}

func parsePort(text string) (string, error) {
	if port, err := strconv.ParseUint(text, 10, 16); err != nil || port == 0 {
		return "", fmt.Errorf("%q is not a port", text)
	}
	return text, nil
}

// ParseHost reads [USER@]HOST[:PORT].
func ParseHost(text string) (string, error) {
	at, err := url.Parse("ssh://" + text)
	if err == nil && at.Port() != "" {
		_, err = parsePort(at.Port())
	}
	if err != nil || !plainWord(at.Hostname()) || strings.ContainsAny(text, "/?#%") || at.User != nil && (!plainWord(at.User.Username()) || strings.Contains(at.User.String(), ":")) {
		return "", fmt.Errorf("%q is not [USER@]HOST[:PORT]", text)
	}
	return text, nil
}

// arguments are ssh's for a host that ParseHost has taken, and end with that host.
func (s Settings) arguments(host string) []string {
	at, _ := url.Parse("ssh://" + host)
	checking := "yes"
	if s.HostKeys == AcceptNew {
		checking = AcceptNew
	}
	words := []string{"-T"}
	// Machines are worked on side by side, so none can ask a question.
	for _, option := range []string{
		"BatchMode=yes", "StrictHostKeyChecking=" + checking, "ConnectTimeout=15", "ServerAliveInterval=10", "ServerAliveCountMax=6",
		"ControlPersist=no", "RemoteCommand=none", "ForwardAgent=no", "ForwardX11=no", "LogLevel=ERROR",
	} {
		words = append(words, "-o", option)
	}
	if s.KnownHosts != "" {
		words = append(words, "-o", "UserKnownHostsFile="+strconv.Quote(strings.ReplaceAll(s.KnownHosts, "%", "%%")))
	}
	for _, pair := range [][2]string{{"-l", cmp.Or(at.User.Username(), s.User)}, {"-p", cmp.Or(at.Port(), s.Port)}, {"-i", s.Key}, {"-J", s.Jump}, {"-F", s.Config}} {
		if pair[1] != "" {
			words = append(words, pair[:]...)
		}
	}
	return append(words, "--", at.Hostname())
}
