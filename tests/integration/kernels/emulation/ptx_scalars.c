// PTX's instructions that need no other thread.
#include "ptx.h"

void meet_at(unsigned barrier, unsigned count);

void ptx_nothing(Operands o) {}
void ptx_barrier(Operands o) { meet_at(WORD(0), WORD(1)); }

void ptx_permute(Operands o) {
  const uint64_t bytes = (uint64_t)WORD(2) << 32 | WORD(1);
  uint32_t picked = 0;
  for (int i = 0; i < 4; i++) picked |= (bytes >> 8 * (WORD(3) >> 4 * i & 7) & 0xFF) << 8 * i;
  WORD(0) = picked;
}

// Bit 4a + 2b + c of the table is the result for the bits a, b and c.
void ptx_logic(Operands o) {
  uint32_t result = 0;
  for (int row = 0; row < 8; row++)
    if (WORD(4) >> row & 1) result |= (row & 4 ? WORD(1) : ~WORD(1)) & (row & 2 ? WORD(2) : ~WORD(2)) & (row & 1 ? WORD(3) : ~WORD(3));
  WORD(0) = result;
}

static uint32_t half_bits(const void *number) { return (union { _Float16 half; uint16_t bits; }){*(const float *)number}.bits; }
static uint32_t bfloat_bits(uint32_t bits) { return bits << 1 > 0xFF000000 ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16; }

// The first source goes to the upper half.
void ptx_to_f16x2(Operands o) { WORD(0) = half_bits(o[1]) << 16 | half_bits(o[2]); }
void ptx_to_bf16x2(Operands o) { WORD(0) = bfloat_bits(WORD(1)) << 16 | bfloat_bits(WORD(2)); }

// The types are 0 for half and 1 for bfloat16. It rounds to float first, which seldom makes a difference.
void ptx_fma_pairs(int type, Operands o) {
  extern float values_of[][1 << 16];
  uint32_t pair = 0;
  for (int shift = 0; shift < 32; shift += 16) {
    const float *of = values_of[type];
    const union { float number; uint32_t bits; } sum = {(double)of[WORD(1) >> shift & 0xFFFF] * of[WORD(2) >> shift & 0xFFFF] + of[WORD(3) >> shift & 0xFFFF]};
    pair |= (type ? bfloat_bits(sum.bits) : half_bits(&sum)) << shift;
  }
  WORD(0) = pair;
}

void ptx_add_f32(Operands o) { *(float *)POINTER(0) += *(float *)o[1]; }
void ptx_add_f64(Operands o) { *(double *)POINTER(0) += *(double *)o[1]; }
void ptx_add_s32(Operands o) { *(uint32_t *)POINTER(0) += WORD(1); }

void ptx_load_four(Operands o) {
  if ((uintptr_t)POINTER(4) % 16) fail("misaligned access");
  for (int i = 0; i < 4; i++) WORD(i) = ((uint32_t *)POINTER(4))[i];
}
