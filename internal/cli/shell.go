package cli

import (
	"cmp"
	"net"
	"os"
	"regexp"
	"strings"

	"github.com/sidingdb/siding/internal/programs"
)

// redisLine spells the start of a command that talks to a proxy.
func redisLine(addr string) string {
	program, _ := programs.Grid("cli") // Without it, the line shows what to install.
	host, port, _ := net.SplitHostPort(addr)
	return shellWord(cmp.Or(program, "redis-cli")) + " -h " + host + " -p " + port
}

// commandLine spells another command for the same configuration, ready to be pasted.
func (a *app) commandLine(words string) string {
	// A wrapper that supplies the user, the configuration and the data directory names itself.
	wrapper := os.Getenv("SIDING_WRAPPER")
	line := cmp.Or(wrapper, shellWord(os.Args[0])) + " " + words
	if wrapper == "" && a.configFile != defaultConfigFile {
		line += " -c " + shellWord(a.configFile)
	}
	if wrapper == "" && a.dataDir != "" {
		line += " --data-dir " + shellWord(a.dataDir)
	}
	if a.center != "" {
		line += " --center " + a.center
	}
	return line
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
