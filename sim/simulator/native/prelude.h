/* What every generated model starts with. */

/* gcc would gather a block's comparisons of old and new at its end, and keep all on the stack. */
#ifndef __clang__
#pragma GCC optimize("no-tree-reassoc")
#endif

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "the native engine needs a little-endian target"
#endif

#define INLINE static inline __attribute__((always_inline, unused))
#define BLOCK __attribute__((noinline, visibility("hidden")))
#define ALIGNED _Alignas(64)
#define RARELY(condition) __builtin_expect(!!(condition), 0)
/* The compiler then loads a value again, rather than keep it on the stack from an earlier load. */
#define FORGET(pointer) __asm__("" : "+r"(pointer))
#define UNROLLED _Pragma("GCC unroll 16")

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef unsigned long long u64;

enum { GROUP = 16 }; /* as in storage.py */

/* Notes the message of the first assertion that fails in a cycle. */
static __attribute__((cold, noinline, unused)) void fail(char *failure, size_t size,
                                                         const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (!failure[0])
        vsnprintf(failure, size, format, values);
    va_end(values);
}

/* The words of `awake` are laid out by flags.py. */
INLINE u64 take(u64 *awake) {
    u64 blocks = *awake;
    *awake = 0;
    return blocks;
}

INLINE void wake(u64 *awake, u64 blocks, u64 first, u64 instances) {
    for (u64 k = first; k < first + instances; k++)
        awake[k / GROUP] |= blocks << k % GROUP;
}

/* A write that waits until every block has read the old value. A log of them starts with NULL. */
struct update {
    u64 *word, value;
};

INLINE u64 pending(const struct update *end, const u64 *word) {
    while ((--end)->word)
        if (end->word == word)
            return end->value;
    return *word;
}

INLINE void commit(const struct update *first, const struct update *end) {
    while (++first != end)
        *first->word = first->value;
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

/* One copy's value in a varying array with `pitch` bits for each. A setter tells of a change. */
#define ELEMENTS(pitch)                                                                            \
    typedef u##pitch alias##pitch __attribute__((may_alias));                                      \
    INLINE u64 element##pitch(const u64 *array, u64 copy) {                                        \
        return ((const alias##pitch *)array)[copy];                                                \
    }                                                                                              \
    INLINE u64 set_element##pitch(u64 *array, u64 copy, u64 value) {                               \
        u64 old = element##pitch(array, copy);                                                     \
        ((alias##pitch *)array)[copy] = value;                                                     \
        return old ^ (u##pitch)value;                                                              \
    }

ELEMENTS(8)
ELEMENTS(16)
ELEMENTS(32)
ELEMENTS(64)

INLINE u64 element1(const u64 *array, u64 copy) {
    return element16(array, copy / 16) >> copy % 16 & 1;
}

INLINE u64 set_element1(u64 *array, u64 copy, u64 value) {
    u64 change = element1(array, copy) ^ value;
    ((alias16 *)array)[copy / 16] ^= change << copy % 16;
    return change;
}
