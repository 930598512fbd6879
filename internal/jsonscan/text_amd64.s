//go:build !purego

#include "textflag.h"

// Escape letters by their low four bits: b, t, f, backslash and n. The quote and r share b's slot.
DATA letters<>+0(SB)/8, $0x00660074006200ff
DATA letters<>+8(SB)/8, $0x006e005c00000000
GLOBL letters<>(SB), RODATA|NOPTR, $16

#define SPLAT(char, x, y) MOVL char, AX; VMOVD AX, x; VPBROADCASTB x, y

// MASK gathers one bit per byte of Y2 and Y3.
#define MASK(reg) VPMOVMSKB Y2, reg; VPMOVMSKB Y3, AX; SHLQ $32, AX; ORQ AX, reg

// LETTERS marks the bytes that may follow a backslash, but for the quote, u and the slash.
#define LETTERS(in, out) VPSHUFB in, Y12, out; VPCMPEQB in, out, out; VPCMPEQB in, Y11, Y4; VPOR Y4, out, out

// func skipBlocks(data []byte) int
//
// Which bytes are escaped follows from one subtraction that carries through each run of
// backslashes, as Langdale and Lemire's simdjson does it.
TEXT ·skipBlocks(SB), NOSPLIT, $0-32
	MOVQ data_base+0(FP), SI
	MOVQ data_len+8(FP), DX
	ANDQ $-64, DX
	XORL DI, DI                      // offset
	XORL R8, R8                      // 1 if the last block ended in an open escape
	MOVQ $0xaaaaaaaaaaaaaaaa, R9     // odd bits
	SPLAT($0x22, X8, Y8)
	SPLAT($0x5c, X9, Y9)
	SPLAT($0x1f, X10, Y10)
	SPLAT($0x72, X11, Y11)
	VBROADCASTI128 letters<>(SB), Y12

block:
	CMPQ    DI, DX
	JAE     exhausted
	VMOVDQU (SI)(DI*1), Y0
	VMOVDQU 32(SI)(DI*1), Y1

	VPCMPEQB Y0, Y9, Y2
	VPCMPEQB Y1, Y9, Y3
	MASK(R10)                        // backslashes
	VPCMPEQB Y0, Y8, Y2
	VPCMPEQB Y1, Y8, Y3
	MASK(R11)                        // quotes
	VPMAXUB  Y0, Y10, Y2
	VPMAXUB  Y1, Y10, Y3
	VPCMPEQB Y2, Y10, Y2
	VPCMPEQB Y3, Y10, Y3
	MASK(R12)                        // control characters
	LETTERS(Y0, Y2)
	LETTERS(Y1, Y3)
	MASK(R13)

	MOVQ R8, BX
	NOTQ BX
	ANDQ R10, BX                     // backslashes that may open an escape
	LEAQ (BX)(BX*1), CX
	ORQ  R9, CX
	SUBQ BX, CX
	XORQ R9, CX                      // those that do, and the byte after each run
	MOVQ R10, BX
	ORQ  R8, BX
	XORQ CX, BX                      // escaped bytes
	ANDQ R10, CX
	SHRQ $63, CX
	MOVQ CX, R8

	ORQ  R11, R13
	NOTQ R13
	ANDQ BX, R13                     // escapes left to the caller
	MOVQ BX, CX
	NOTQ CX
	ANDQ CX, R11                     // closing quotes
	ORQ  R11, R12
	ORQ  R13, R12
	JNZ  stop
	ADDQ $64, DI
	JMP  block

stop:
	BSFQ R12, CX
	ADDQ CX, DI
	SHRQ CX, BX
	ANDQ $1, BX
	MOVQ BX, R8

exhausted:
	SUBQ R8, DI                      // back to the backslash, if inside an escape
	VZEROUPPER
	MOVQ DI, ret+24(FP)
	RET
