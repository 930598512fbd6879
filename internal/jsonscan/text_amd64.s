//go:build !purego

#include "textflag.h"

// The bytes that may follow a backslash, by their low four bits: the quote, t, f, the backslash and n.
// The letter r shares the quote's slot and is compared by itself. The escapes \b, \/ and \u are left to the caller.
DATA letters<>+0(SB)/8, $0x00660074002200ff
DATA letters<>+8(SB)/8, $0x006e005c00000000
GLOBL letters<>(SB), RODATA|NOPTR, $16

#define SPLAT(char, x, wide) MOVL char, AX; VMOVD AX, x; VPBROADCASTB x, wide

// START sets DI to the offset, DX to the end of the whole blocks, and R8 to 1 while a block begins inside an escape.
#define START \
	MOVQ data_base+0(FP), SI \
	MOVQ data_len+8(FP), DX  \
	ANDQ $-64, DX            \
	XORL DI, DI              \
	XORL R8, R8

// FINISH judges a block by three masks, and goes on to the next or returns.
// R10 marks backslashes, R11 quotes and control characters, and R13 the bytes that may follow a backslash.
// BX becomes the escaped bytes. Where backslashes touch, those follow from one subtraction that carries
// through each run, as Langdale and Lemire's simdjson does it.
#define FINISH \
	LEAQ  (R8)(R10*2), BX          \
	TESTQ BX, R10                  \
	JNZ   runs                     \
judge:                             \
	SHRQ  $63, R10                 \
	MOVQ  R10, R8                  \
	ANDQ  BX, R13                  \
	ORQ   BX, R11                  \
	XORQ  R13, R11                 \
	JNZ   stop                     \
	ADDQ  $64, DI                  \
	CMPQ  DI, DX                   \
	JB    block                    \
	JMP   done                     \
runs:                              \
	MOVQ  $0xaaaaaaaaaaaaaaaa, R9  \
	MOVQ  R8, BX                   \
	NOTQ  BX                       \
	ANDQ  R10, BX                  \
	LEAQ  (BX)(BX*1), CX           \
	ORQ   R9, CX                   \
	SUBQ  BX, CX                   \
	XORQ  R9, CX                   \
	MOVQ  R10, BX                  \
	ORQ   R8, BX                   \
	XORQ  CX, BX                   \
	ANDQ  CX, R10                  \
	JMP   judge                    \
stop:                              \
	BSFQ  R11, CX                  \
	ADDQ  CX, DI                   \
	SHRQ  CX, BX                   \
	ANDQ  $1, BX                   \
	MOVQ  BX, R8                   \
done:                              \
	SUBQ  R8, DI                   \
	VZEROUPPER                     \
	MOVQ  DI, ret+24(FP)           \
	RET

// MASK gathers one bit per byte of Y2 and Y3.
#define MASK(reg) VPMOVMSKB Y2, reg; VPMOVMSKB Y3, AX; SHLQ $32, AX; ORQ AX, reg

// SPECIAL marks quotes and control characters: with bit 1 flipped, they are the bytes up to 0x20.
#define SPECIAL(in, out) VPXOR in, Y8, out; VPMAXUB out, Y10, out; VPCMPEQB out, Y10, out

#define LETTERS(in, out) VPSHUFB in, Y12, out; VPCMPEQB in, out, out; VPCMPEQB in, Y11, Y4; VPOR Y4, out, out

// func skipBlocksAVX2(data []byte) int
TEXT ·skipBlocksAVX2(SB), NOSPLIT, $0-32
	START
	SPLAT($0x02, X8, Y8)
	SPLAT($0x5c, X9, Y9)
	SPLAT($0x20, X10, Y10)
	SPLAT($0x72, X11, Y11)
	VBROADCASTI128 letters<>(SB), Y12

block:
	VMOVDQU  (SI)(DI*1), Y0
	VMOVDQU  32(SI)(DI*1), Y1
	VPCMPEQB Y0, Y9, Y2
	VPCMPEQB Y1, Y9, Y3
	MASK(R10)
	SPECIAL(Y0, Y2)
	SPECIAL(Y1, Y3)
	MASK(R11)
	LETTERS(Y0, Y2)
	LETTERS(Y1, Y3)
	MASK(R13)
	FINISH

// The same bytes by their low six bits, where r has a slot of its own.
DATA wideLetters<>+0(SB)/8, $0x00000000000000ff
DATA wideLetters<>+24(SB)/8, $0x0000005c00000000
DATA wideLetters<>+32(SB)/8, $0x0066000000220000
DATA wideLetters<>+40(SB)/8, $0x006e000000000000
DATA wideLetters<>+48(SB)/8, $0x0000007400720000
GLOBL wideLetters<>(SB), RODATA|NOPTR, $64

// func skipBlocksAVX512(data []byte) int
TEXT ·skipBlocksAVX512(SB), NOSPLIT, $0-32
	START
	SPLAT($0x02, X8, Z8)
	SPLAT($0x5c, X9, Z9)
	SPLAT($0x20, X10, Z10)
	VMOVDQU64 wideLetters<>(SB), Z12

block:
	VMOVDQU64 (SI)(DI*1), Z0
	VPCMPEQB  Z0, Z9, K1
	KMOVQ     K1, R10
	VPXORQ    Z0, Z8, Z2
	VPCMPUB   $2, Z10, Z2, K2 // less or equal
	KMOVQ     K2, R11
	VPERMB    Z12, Z0, Z3
	VPCMPEQB  Z0, Z3, K3
	KMOVQ     K3, R13
	FINISH
