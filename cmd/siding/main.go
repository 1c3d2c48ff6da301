// Command siding takes heavy work off a busy PostgreSQL or MySQL database. See `siding help`.
package main

import (
	"os"

	"github.com/sidingdb/siding/internal/cli"
)

func main() { os.Exit(cli.Main()) }
