// Command stint submits and follows tasks, and is the whole of the local target.
package main

import (
	"os"

	"github.com/stint-run/stint/internal/cli"
)

func main() { os.Exit(cli.Main()) }
