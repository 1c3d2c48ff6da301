package admin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// TokenFile is the file in the data directory that holds a generated token.
const TokenFile = "admin.token"

// ReadToken returns the generated token of a data directory.
func ReadToken(dataDir string) (string, error) {
	file := filepath.Join(dataDir, TokenFile)
	text, err := os.ReadFile(file)
	if err != nil {
		return "", fmt.Errorf("read the admin token (run this as the user of siding up, or set console.token): %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("%s is empty; delete it and restart siding up", file)
	}
	return token, nil
}

// EnsureToken returns the generated token of a data directory, and makes it if there is none.
func EnsureToken(dataDir string) (string, error) {
	token, err := ReadToken(dataDir)
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token = rand.Text()
	if err := renameio.WriteFile(filepath.Join(dataDir, TokenFile), []byte(token+"\n"), 0o600); err != nil {
		return "", fmt.Errorf("store the admin token: %w", err)
	}
	return token, nil
}
