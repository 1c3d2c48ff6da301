package config

import (
	"strings"
	"testing"
)

func TestTheProxyWaitsForReplicasUnlessToldNotTo(t *testing.T) {
	for section, want := range map[string]bool{"true": true, "{threads: 2}": true, "{wait_for_replicas: false}": false} {
		if got := mustParse(t, minimal+"proxy: "+section, nil).Proxy; got.WaitForReplicas != want || got.Listen != DefaultProxy {
			t.Errorf("%s gives %+v", section, got)
		}
	}
}

func TestTheProxysPasswordIsThatOfTheDefaultUser(t *testing.T) {
	x := mustParse(t, minimal+"proxy: {listen: '0.0.0.0:6380', password: p, max_value: 2MiB}", nil).Proxy
	if x.Users["default"].Password != "p" || x.MaxValue != 2<<20 {
		t.Errorf("got %+v", x)
	}
}

func TestBadProxySettingsAreNamed(t *testing.T) {
	for section, want := range map[string]string{
		"{listen: '0.0.0.0:6380'}":                            "needs credentials",
		"{password: ''}":                                      "proxy.password",
		"{password: a, users: {default: {password: b}}}":      "proxy.password",
		"{users: {ann: {read_only: true}}}":                   "proxy.users.ann.password",
		"{users: {ann: {password: a, keys: []}}}":             "proxy.users.ann.keys",
		"{users: {ann: {password: a, keys: ['a* allkeys']}}}": "proxy.users.ann.keys",
		"{users: {ann: {password: a, keys: ['[ab]*']}}}":      "proxy.users.ann.keys",
		"{max_value: 1GiB}":                                   "proxy.max_value",
		"{max_value: " + secret + "}":                         "must be a size",
		"{max_value: 2MiB, max_output: 1MiB}":                 "proxy.max_output",
		"{threads: 100000}":                                   "proxy.threads",
	} {
		if _, err := parse(minimal+"proxy: "+section, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gives %v", section, err)
		}
	}
}
