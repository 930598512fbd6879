package kvevents

// copies counts a block's copies on the GPU in its low bits, and has one bit for each tier behind the GPU.
type copies uint16

const (
	inMemory  copies = 1 << 15
	inStorage copies = 1 << 14
	onHost           = inMemory | inStorage
	onGPU            = ^onHost
)

// segment is blocks of which each follows the last. It lets a prompt be looked up in steps of turns, and not of blocks.
type segment struct {
	parent    *segment
	copies    []copies // for each block; nil once none is left
	start     int      // tokens before the first block
	blockSize int
	storedAt  uint64 // the index's clock at its last block
	live      int32  // blocks that have a copy
	gpuEnd    int32  // the first block that is not on the GPU
	hostEnd   int32  // follows the last block that is on the host
	level     int16  // how many parents it has
	rooted    bool   // start counts from the prompt's beginning, and not from the first block that the index has heard of
}

// position is the tokens up to the end of so many of the segment's blocks.
func (s *segment) position(blocks int32) int { return s.start + int(blocks)*s.blockSize }

func (s *segment) set(at int32, now copies) {
	switch was := s.copies[at]; {
	case was == 0 && now != 0:
		s.live++
	case was != 0 && now == 0:
		s.live--
	}
	s.copies[at] = now
	if now&onGPU == 0 {
		s.gpuEnd = min(s.gpuEnd, at)
	}
	for int(s.gpuEnd) < len(s.copies) && s.copies[s.gpuEnd]&onGPU != 0 {
		s.gpuEnd++
	}
	if now&onHost != 0 {
		s.hostEnd = max(s.hostEnd, at+1)
	}
	for s.hostEnd > 0 && s.copies[s.hostEnd-1]&onHost == 0 {
		s.hostEnd--
	}
}

// held returns the leading tokens that each tier has of the prompt that ends in s at the given position.
// On the GPU they end at the first gap. A host cache may name only one block of several, so there the last one counts.
func (s *segment) held(end int) (gpu, host int) {
	gpu = end
	for ; s != nil; s, end = s.parent, s.start {
		if unbroken := s.position(s.gpuEnd); s.parent == nil && s.gpuEnd == 0 {
			gpu = 0
		} else if unbroken < end {
			gpu = unbroken
		}
		if host == 0 && s.hostEnd > 0 {
			host = min(s.position(s.hostEnd), end)
		}
	}
	return gpu, host
}
