package channel

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sidingdb/siding/internal/alert"
)

// A Command is a program with its arguments. No shell reads them, and no alert is put into them.
type Command []string

// Send runs the program with the text on its standard input, and the gist in its environment.
func (c Command) Send(ctx context.Context, message alert.Message) error {
	lead := message.Lead()
	cmd := exec.CommandContext(ctx, c[0], c[1:]...)
	cmd.Stdin = strings.NewReader(message.Text())
	cmd.Env = append(os.Environ(),
		"SIDING_ALERT_SUBJECT="+message.Subject(), "SIDING_ALERT_LEVEL="+string(lead.Level), "SIDING_ALERT_EVENT="+string(lead.Event))
	// It is often a script, whose children would otherwise outlast each attempt that hangs.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = time.Second // A child that it leaves behind may keep its input open.
	// Its output is dropped: viewers read these errors, and a gateway's may repeat its key.
	if err := cmd.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("run %s: %w", c[0], err)
	}
	return nil
}
