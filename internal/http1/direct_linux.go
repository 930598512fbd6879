//go:build amd64 || arm64

package http1

import (
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// direct uses a TCP socket's descriptor without the scheduler's system call bookkeeping, which wakes
// the runtime's monitor thread and costs more than the call. That is safe because no call here can block.
type direct struct {
	syscall.RawConn
	fd     uintptr
	hungUp atomic.Bool // the peer has closed or reset the connection
	forget func()      // ends the watch; call it before the socket is closed
}

// open reports whether conn allows direct use.
func (d *direct) open(conn net.Conn, hangups *Hangups, onHangup func()) bool {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return false
	}
	var err error
	d.RawConn, err = tcp.SyscallConn()
	if err != nil || d.Control(func(fd uintptr) { d.fd = fd }) != nil {
		return false
	}
	d.forget, err = hangups.watch(int(d.fd), func() { d.hungUp.Store(true); onHangup() })
	return err == nil
}

func (d *direct) recv(p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, d.fd, uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return 0, errWouldBlock
	case errno != 0:
		return 0, os.NewSyscallError("read", errno)
	case n == 0:
		return 0, io.EOF
	}
	return int(n), nil
}

// send returns how much the socket took at once. A fault shows when the caller writes the rest the usual way.
func (d *direct) send(p []byte) int {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, d.fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

// sendPieces is send for the first few of several slices.
func (d *direct) sendPieces(pieces [][]byte) int {
	var vectors [16]unix.Iovec
	count := min(len(pieces), len(vectors))
	for i, piece := range pieces[:count] {
		vectors[i] = unix.Iovec{Base: unsafe.SliceData(piece), Len: uint64(len(piece))}
	}
	message := unix.Msghdr{Iov: &vectors[0], Iovlen: uint64(count)}
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, d.fd, uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL)
	if errno != 0 {
		return 0
	}
	return int(n)
}
