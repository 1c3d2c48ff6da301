// Siding mirrors PostgreSQL tables into Valkey or Redis and serves them. See `siding help`.
package main

import (
	"os"

	"github.com/sidingdb/siding/internal/cli"
)

func main() { os.Exit(cli.Main()) }
