/* What every generated model starts with. Vectors are as wide as the target's own. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the native engine needs a little-endian target"
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define BLOCK static __attribute__((noinline))
#define RARELY(condition) __builtin_expect(condition, 0)
#define UNROLLED _Pragma("GCC unroll 16")

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef unsigned long long u64;

/* The message of the assertion that failed in this cycle, or an empty string. */
static _Thread_local char failure[1024];

/* `awake` has a bit for each block that must run, because a word that it reads has changed. */
INLINE u32 is_awake(const u32 *awake, int words) {
    u32 any = 0;
    UNROLLED for (int k = 0; k < words; k++) any |= awake[k];
    return any;
}

INLINE u32 wake(u32 *awake, const u32 *blocks, int words) {
    UNROLLED for (int k = 0; k < words; k++) awake[k] |= blocks[k];
    return is_awake(awake, words);
}

/* A write that waits until every block has read the old value. */
struct update {
    u64 *word, value, mask;
};

INLINE void commit(const struct update *first, const struct update *end) {
    for (; first != end; first++)
        *first->word ^= (*first->word ^ first->value) & first->mask;
}

/* 64 bits from any byte of a table, and from any bit. Tables have room to spare behind them. */
INLINE u64 at_byte(const u64 *table, u64 bit) {
    u64 word;
    memcpy(&word, (const u8 *)table + bit / 8, sizeof word);
    return word;
}

INLINE u64 at_bit(const u64 *table, u64 bit) {
    return at_byte(table, bit) >> bit % 8 | at_byte(table, bit + 64) << 1 << (63 - bit % 8);
}

/* A varying bit is kept as a mask, all ones or all zeros, which is what comparisons produce.
 * Without these builtins, compilers spend three instructions on a blend and dozens on the rest. */
#if VECTOR_BYTES == 32 && !defined(__clang__)
typedef short s16x8 __attribute__((vector_size(16), aligned(1), may_alias));
#define HAS_WIDEN16 1
#define WIDEN16(words) __builtin_ia32_pmovzxwd256(*(const s16x8 *)(words))
#else
#define HAS_WIDEN16 0
#define WIDEN16(words) (v32){0}
#endif
#if VECTOR_BYTES == 32
typedef float f32x8 __attribute__((vector_size(32)));
typedef double f64x4 __attribute__((vector_size(32)));
typedef char c8x32 __attribute__((vector_size(32)));
#define BLEND(mask, a, b) __builtin_ia32_pblendvb256((c8x32)(b), (c8x32)(a), (c8x32)(mask))
#define SIGNS32(mask) __builtin_ia32_movmskps256((f32x8)(mask))
#define SIGNS64(mask) __builtin_ia32_movmskpd256((f64x4)(mask))
#else
#define BLEND(mask, a, b) (((mask) & (a)) | (~(mask) & (b)))
#define SIGNS(bits, mask)                                                                          \
    ({                                                                                             \
        u32 signs = 0;                                                                             \
        v##bits weighted = (mask) & ((v##bits){0} + 1) << index##bits();                           \
        for (int k = 0; k < LANES##bits; k++)                                                      \
            signs |= weighted[k];                                                                  \
        signs;                                                                                     \
    })
#define SIGNS32(mask) SIGNS(32, mask)
#define SIGNS64(mask) SIGNS(64, mask)
#endif

/* Moves between vectors and ports that hold `pitch` bits for each lane. `i` counts vectors. */
#define PORT_ACCESS(bits, pitch)                                                                   \
    typedef u##pitch packed##bits##_##pitch                                                        \
        __attribute__((vector_size(LANES##bits * pitch / 8), aligned(1), may_alias));              \
    INLINE v##bits unpack##bits##_##pitch(const u64 *port, int i) {                                \
        if (HAS_WIDEN16 && bits == 32 && pitch == 16)                                              \
            return (v##bits)WIDEN16(&port[2 * i]);                                                 \
        return __builtin_convertvector(((const packed##bits##_##pitch *)port)[i], v##bits);        \
    }                                                                                              \
    INLINE v##bits pack##bits##_##pitch(u64 *port, int i, v##bits value) {                         \
        v##bits old = unpack##bits##_##pitch(port, i);                                             \
        ((packed##bits##_##pitch *)port)[i] =                                                      \
            __builtin_convertvector(value, packed##bits##_##pitch);                                \
        return old ^ value;                                                                        \
    }

/* Given a true constant, gcc 12 builds the vector anew in every iteration of a long loop. */
#define CONSTANT(bits, name, value)                                                                \
    __attribute__((visibility("hidden"))) union {                                                  \
        u##bits lanes[LANES##bits];                                                                \
        v##bits vector;                                                                            \
    } name = {{[0 ... LANES##bits - 1] = value}}

#define VECTORS(bits)                                                                              \
    enum { LANES##bits = 8 * VECTOR_BYTES / bits };                                                \
    typedef u##bits v##bits __attribute__((vector_size(VECTOR_BYTES)));                            \
    typedef int##bits##_t signed##bits __attribute__((vector_size(VECTOR_BYTES)));                 \
    INLINE v##bits splat##bits(u64 value) { return (v##bits){0} + (u##bits)value; }                \
    INLINE v##bits index##bits(void) {                                                             \
        static const u##bits numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};   \
        v##bits index;                                                                             \
        memcpy(&index, numbers, sizeof index);                                                     \
        return index;                                                                              \
    }                                                                                              \
    INLINE v##bits blend##bits(v##bits mask, v##bits a, v##bits b) {                               \
        return (v##bits)BLEND(mask, a, b);                                                         \
    }                                                                                              \
    INLINE u64 any##bits(v##bits value) { return SIGNS##bits((v##bits)(value != 0)); }             \
    INLINE v##bits gather##bits(const u64 *table, v##bits bit) {                                   \
        v##bits found;                                                                             \
        for (int k = 0; k < LANES##bits; k++)                                                      \
            found[k] = at_bit(table, bit[k]);                                                      \
        return found;                                                                              \
    }                                                                                              \
    INLINE v##bits unpack##bits##_1(const u64 *port, int i) {                                      \
        u64 word = port[i * LANES##bits / 64] >> i * LANES##bits % 64;                             \
        return -(splat##bits(word) >> index##bits() & 1);                                          \
    }                                                                                              \
    INLINE v##bits pack##bits##_1(u64 *port, int i, v##bits mask) {                                \
        u64 *word = &port[i * LANES##bits / 64], shift = i * LANES##bits % 64;                     \
        u64 changed = (*word >> shift ^ SIGNS##bits(mask)) & ((1u << LANES##bits) - 1);            \
        *word ^= changed << shift;                                                                 \
        return splat##bits(changed);                                                               \
    }                                                                                              \
    PORT_ACCESS(bits, 8)                                                                           \
    PORT_ACCESS(bits, 16)                                                                          \
    PORT_ACCESS(bits, 32)

VECTORS(32)
VECTORS(64)

typedef v64 unaligned64 __attribute__((aligned(8), may_alias));

/* Copies words, and tells whether that changed any. */
INLINE u64 move(u64 *to, const u64 *from, int words) {
    v64 changed = {0};
    u64 rest = 0;
    UNROLLED for (int k = 0; k + LANES64 <= words; k += LANES64) {
        changed |= *(unaligned64 *)&to[k] ^ *(const unaligned64 *)&from[k];
        *(unaligned64 *)&to[k] = *(const unaligned64 *)&from[k];
    }
    UNROLLED for (int k = words - words % LANES64; k < words; k++) {
        rest |= to[k] ^ from[k];
        to[k] = from[k];
    }
    return rest | any64(changed);
}

INLINE void copy_words(u64 *to, const u64 *from, int words) { memcpy(to, from, 8 * words); }
