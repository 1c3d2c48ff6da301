package rawconn_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sidingdb/siding/internal/rawconn"
)

func pair(t *testing.T) (near, far net.Conn) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, dialErr := net.Dial("tcp", listener.Addr().String())
	if dialErr != nil {
		t.Fatal(dialErr)
	}
	if far, err = listener.Accept(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = errors.Join(near.Close(), far.Close()) })
	return rawconn.Wrap(near), rawconn.Wrap(far)
}

func TestWriteLargerThanTheSocketArrivesWhole(t *testing.T) {
	near, far := pair(t)
	sent := make([]byte, 20<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	var writer errgroup.Group
	writer.Go(func() error {
		_, err := near.Write(sent)
		return errors.Join(err, near.Close())
	})
	got, err := io.ReadAll(far)
	if err = errors.Join(err, writer.Wait()); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes of %d, %v", len(got), len(sent), err)
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	near, far := pair(t)
	buf := make([]byte, 64<<20)
	_ = near.SetDeadline(time.Now().Add(20 * time.Millisecond))
	if n, err := near.Write(buf); n == len(buf) || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a write that nobody reads gives %d, %v", n, err)
	}
	if _, err := near.Read(buf); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a late read gives %v", err)
	}
	_ = errors.Join(near.SetDeadline(time.Time{}), far.Close())
	if _, err := far.Read(buf); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a read after Close gives %v", err)
	}
	if _, err := near.Write(buf); !errors.Is(err, syscall.EPIPE) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("a write to a closed peer gives %v", err)
	}
}
