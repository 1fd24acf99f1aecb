package iptables

import (
	"strings"
	"testing"
)

func TestScript(t *testing.T) {
	const saved = `*nat
:OUTPUT ACCEPT [0:0]
:DOCKER - [0:0]
:MY-OUTPUT - [0:0]
:MY-OLD - [0:0]
-A OUTPUT -j MY-OUTPUT
-A OUTPUT -j DOCKER
COMMIT
`
	for name, test := range map[string]struct {
		wanted Rules
		script string
	}{
		"adopts its hook, adds the missing one, drops a stale chain": {
			Rules{{"nat", "MY-OUTPUT"}: {"-j RETURN"}, {"filter", "MY-INPUT"}: nil},
			"*filter\n:MY-INPUT - [0:0]\n-I INPUT -j MY-INPUT\nCOMMIT\n" +
				"*nat\n:MY-OLD - [0:0]\n:MY-OUTPUT - [0:0]\n-A MY-OUTPUT -j RETURN\n-X MY-OLD\nCOMMIT\n",
		},
		"removes all of its own and nothing else": {
			nil,
			"*nat\n:MY-OLD - [0:0]\n:MY-OUTPUT - [0:0]\n-D OUTPUT -j MY-OUTPUT\n-X MY-OLD\n-X MY-OUTPUT\nCOMMIT\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			ruleset := Ruleset{Prefix: "MY-"}
			ruleset.parse(saved)
			ruleset.Put("", test.wanted)
			if got := string(ruleset.script()); got != test.script {
				t.Errorf("got\n%swant\n%s", got, test.script)
			}
		})
	}
}

func TestScriptHoldsOnlyWhatChanged(t *testing.T) {
	ruleset := Ruleset{Prefix: "MY-", installed: Rules{{"nat", "MY-A"}: {"-j RETURN"}, {"nat", "MY-B"}: {"-j RETURN"}}}
	ruleset.Put("a", Rules{{"nat", "MY-A"}: {"-j RETURN"}})
	ruleset.Put("b", Rules{{"nat", "MY-B"}: {"-j DROP"}, {"nat", "MY-C"}: nil})
	ruleset.Put("b", Rules{{"nat", "MY-B"}: {"-j ACCEPT"}})
	got := string(ruleset.script())
	if want := "*nat\n:MY-B - [0:0]\n-A MY-B -j ACCEPT\nCOMMIT\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestVerifyRestoresOnlyWhatWasDamaged(t *testing.T) {
	wanted := Rules{{"nat", "MY-OUTPUT"}: {"-j MY-A"}, {"nat", "MY-A"}: {"-j RETURN"}}
	const chains, hook, toA, inA = "*nat\n:MY-OUTPUT - [0:0]\n:MY-A - [0:0]\n", "-A OUTPUT -j MY-OUTPUT\n", "-A MY-OUTPUT -j MY-A\n", "-A MY-A -j RETURN\n"
	for saved, script := range map[string]string{
		chains + hook + toA + inA: "",
		chains + hook + toA:       "*nat\n:MY-A - [0:0]\n-A MY-A -j RETURN\nCOMMIT\n",
		chains + toA + inA:        "*nat\n:MY-OUTPUT - [0:0]\n" + toA + "-I OUTPUT -j MY-OUTPUT\nCOMMIT\n",
		"":                        "*nat\n:MY-A - [0:0]\n:MY-OUTPUT - [0:0]\n" + inA + toA + "-I OUTPUT -j MY-OUTPUT\nCOMMIT\n",
	} {
		ruleset := Ruleset{Prefix: "MY-", wanted: wanted, installed: wanted, hooked: map[Chain]bool{{"nat", "MY-OUTPUT"}: true}}
		intact := ruleset.verify(saved)
		if got := string(ruleset.script()); got != script || intact != (script == "") {
			t.Errorf("after\n%sintact is %t and the script is\n%swant\n%s", saved, intact, got, script)
		}
	}
}

func TestWhatDropsIsWrittenBeforeWhatAccepts(t *testing.T) {
	ruleset := Ruleset{Prefix: "MY-"}
	ruleset.parse("*filter\n:MY-POLICY - [0:0]\n")
	ruleset.Put("", Rules{{"mangle", "MY-POLICY"}: {"-j DROP"}})
	got := string(ruleset.script())
	if want := "*mangle\n:MY-POLICY - [0:0]\n-A MY-POLICY -j DROP\nCOMMIT\n*filter\n:MY-POLICY - [0:0]\n-X MY-POLICY\nCOMMIT\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestAStampTellsEarlierRulesFromTheLatest(t *testing.T) {
	const saved = "*nat\n:MY-A - [0:0]\n:MY-STAMP - [0:0]\n-A MY-A -j DROP\n-A MY-STAMP -m comment --comment "
	wanted := Rules{{"nat", "MY-A"}: {"-j RETURN"}}
	for stamp, latest := range map[string]bool{"NOW": true, `"NOW"`: true, "THEN": false} {
		ruleset := Ruleset{Prefix: "MY-", Stamped: true, wanted: wanted, installed: wanted, stamps: map[string]string{"nat": "NOW"}}
		if intact := ruleset.verify(saved + stamp + "\n"); intact != latest {
			t.Errorf("with the stamp %s, intact is %t", stamp, intact)
		}
		// A commit that came before Verify must not cover up an earlier stamp.
		ruleset.Put("", Rules{{"nat", "MY-A"}: nil})
		if script := string(ruleset.script()); !strings.Contains(script, "-D MY-STAMP -m comment --comment "+strings.Trim(stamp, `"`)) || strings.Contains(script, ":MY-STAMP") {
			t.Errorf("the next script is\n%s", script)
		}
	}
}
