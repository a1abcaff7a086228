/* Vectors of 16-bit, 32-bit and 64-bit elements (v16, v32, v64), as wide as the target's own but of
 * at most GROUP elements, and masks with a truth value for each element (m16, m32, m64). */
#if defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define VECTOR(type, bytes) type __attribute__((vector_size(bytes)))
#define TYPES(bits, signed_type, bytes)                                                            \
    enum { ELEMENTS##bits = 8 * (bytes) / bits };                                                  \
    typedef VECTOR(u##bits v##bits, bytes);                                                        \
    typedef VECTOR(signed_type s##bits, bytes);                                                    \
    INLINE v##bits splat##bits(u64 value) { return (v##bits){0} + (u##bits)value; }

TYPES(16, short, VECTOR_BYTES > 16 ? 32 : 16)
TYPES(32, int, VECTOR_BYTES)
TYPES(64, long long, VECTOR_BYTES)
typedef VECTOR(short shorts, VECTOR_BYTES);
typedef VECTOR(u32 pairs, sizeof(v16)) __attribute__((aligned(1), may_alias)); /* of 16 bits each */

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else /* which gcc has only from version 12 */
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (__typeof__(a)){__VA_ARGS__})
#endif

/* Given a true constant, gcc 12 builds the vector anew in every iteration of a long loop. */
#define CONSTANT(bits, name, value)                                                                \
    __attribute__((weak, visibility("hidden"))) union {                                            \
        u##bits elements[ELEMENTS##bits];                                                          \
        v##bits vector;                                                                            \
    } name = {{[0 ... ELEMENTS##bits - 1] = value}}

/* A mask is a vector, with all ones or all zeros in each element. AVX-512's registers for masks are
 * slower, because gcc keeps moving their bits to the general registers and back. */
#ifdef __AVX2__
typedef VECTOR(char s8, 32);
typedef VECTOR(long long quads, 32);
typedef VECTOR(float f32, 32);
typedef VECTOR(double f64, 32);
#define SIGNS(bits, mask) SIGNS##bits(mask)
#define SIGNS16(mask)                                                                              \
    (u16)(__builtin_ia32_pmovmskb256(__builtin_ia32_packsswb256((s16)mask, (s16)mask)) >> 8)
#define ANY(bits, mask) ANY##bits(mask)
#define SOME(bits, a) SOME##bits(a)
#define ANY16(mask) __builtin_ia32_pmovmskb256((s8)mask)
#define ANY32 SIGNS32
#define ANY64 SIGNS64
#define SOME16(a) !__builtin_ia32_ptestz256((quads)a, (quads)a)
#define SOME64 SOME32
#if VECTOR_BYTES == 64
#define SIGNS32(mask) __builtin_ia32_cvtd2mask512((s32)mask)
#define SIGNS64(mask) __builtin_ia32_cvtq2mask512((s64)mask)
#define SOME32(a) __builtin_ia32_ucmpd512_mask((s32)a, (s32){0}, 4 /* not equal */, -1)
#else
#define SIGNS32(mask) __builtin_ia32_movmskps256((f32)mask)
#define SIGNS64(mask) __builtin_ia32_movmskpd256((f64)mask)
#define SOME32 SOME16
#endif
#else
#define SIGNS(bits, mask)                                                                          \
    ({                                                                                             \
        u64 signs = 0;                                                                             \
        v##bits weighted = mask & weights##bits();                                                 \
        UNROLLED for (int k = 0; k < ELEMENTS##bits; k++) signs |= weighted[k];                    \
        signs;                                                                                     \
    })
#define ANY(bits, mask) SOME(bits, mask)
#define SOME(bits, a) (((v64)a)[0] | ((v64)a)[1])
#endif
#if VECTOR_BYTES == 64 && !defined(__clang__) /* gcc takes three operations */
#define BLEND(mask, a, b)                                                                          \
    ({                                                                                             \
        __asm__("vpternlogd $0xca, %2, %1, %0" : "+v"(mask) : "v"(a), "vm"(b));                    \
        mask;                                                                                      \
    })
#elif VECTOR_BYTES == 32 && !defined(__clang__) /* gcc puts a comparison before the builtin */
#define BLEND(mask, a, b)                                                                          \
    ({                                                                                             \
        __asm__("vpblendvb %3, %2, %1, %0" : "=x"(a) : "x"(b), "xm"(a), "x"(mask));                \
        a;                                                                                         \
    })
#else
#define BLEND(mask, a, b) (mask & a | ~mask & b)
#endif
#define MASKS(bits)                                                                                \
    typedef v##bits m##bits;                                                                       \
    INLINE v##bits weights##bits(void) {                                                           \
        static const union {                                                                       \
            u##bits elements[GROUP];                                                               \
            v##bits vector;                                                                        \
        } weights = {{1, 2, 4, 8, 16, 32, 64, 128,                                                 \
                      256, 512, 1024, 2048, 4096, 8192, 16384, 32768}};                            \
        return weights.vector;                                                                     \
    }                                                                                              \
    INLINE m##bits from_bits##bits(u64 set) {                                                      \
        return (m##bits)((splat##bits(set) & weights##bits()) == weights##bits());                 \
    }                                                                                              \
    INLINE u64 to_bits##bits(m##bits mask) { return SIGNS(bits, mask); }                           \
    INLINE m##bits mask##bits(u64 bit) { return splat##bits(-bit); }                               \
    INLINE int any##bits(m##bits mask) { return ANY(bits, mask) != 0; }                            \
    INLINE int some##bits(v##bits a) { return SOME(bits, a) != 0; }                                \
    INLINE m##bits negative##bits(v##bits a) { return (m##bits)((s##bits)a >> (bits - 1)); }       \
    INLINE m##bits equal##bits(v##bits a, v##bits b) { return (m##bits)(a == b); }                 \
    INLINE m##bits less##bits(v##bits a, v##bits b) { return (m##bits)(a < b); }                   \
    INLINE m##bits less_small##bits(v##bits a, v##bits b) { /* x86 only compares with signs */     \
        return (m##bits)((s##bits)a < (s##bits)b);                                                 \
    }                                                                                              \
    INLINE v##bits blend##bits(m##bits mask, v##bits a, v##bits b) { return BLEND(mask, a, b); }   \
    INLINE v##bits keep##bits(m##bits mask, v##bits a) { return mask & a; }

MASKS(16)
MASKS(32)
MASKS(64)

#if VECTOR_BYTES == 64 && !defined(__clang__)
#define MULTIPLY_SHORT(a, b) __builtin_ia32_pmaddwd512_mask((shorts)a, (shorts)b, (s32){0}, -1)
#define WIDEN16(halves) __builtin_ia32_pmovzxwd512_mask(halves, (s32){0}, -1)
#elif VECTOR_BYTES == 32
#define MULTIPLY_SHORT(a, b) __builtin_ia32_pmaddwd256((shorts)a, (shorts)b)
#ifndef __clang__
#define WIDEN16(halves) __builtin_ia32_pmovzxwd256(halves)
#endif
#endif
#ifndef MULTIPLY_SHORT
#define MULTIPLY_SHORT(a, b) (a * b)
#endif
INLINE v32 multiply_short32(v32 a, v32 b) { return (v32)MULTIPLY_SHORT(a, b); }
INLINE v64 multiply_short64(v64 a, v64 b) { return (v64)multiply_short32((v32)a, (v32)b); }

/* AVX2 shifts no element narrower than 32 bits by an amount of its own. */
#if VECTOR_BYTES == 32
INLINE v16 interleaved(v32 low, v32 high) {
    return SHUFFLE((v16)low, (v16)high, 0, 17, 2, 19, 4, 21, 6, 23, 8, 25, 10, 27, 12, 29, 14, 31);
}
INLINE v32 lower(v16 a) { return (v32)interleaved((v32)a, (v32){0}); }
INLINE v32 upper(v16 a) { return (v32)interleaved((v32){0}, (v32)a); }
INLINE v16 shl16(v16 a, v16 by) {
    return interleaved((v32)a << lower(by), upper(a) << ((v32)by >> 16));
}
INLINE v16 shr16(v16 a, v16 by) {
    return interleaved(lower(a) >> lower(by), (v32)a >> ((v32)by >> 16));
}
#else
INLINE v16 shl16(v16 a, v16 by) { return a << by; }
INLINE v16 shr16(v16 a, v16 by) { return a >> by; }
#endif

/* Moves between vectors and arrays that hold `pitch` bits for each copy. `i` counts vectors. */
#define ACCESS(bits, pitch)                                                                        \
    typedef VECTOR(u##pitch packed##bits##_##pitch, ELEMENTS##bits * pitch / 8)                    \
        __attribute__((aligned(1), may_alias));                                                    \
    INLINE v##bits load##bits##_##pitch(const u64 *array, u64 i) {                                 \
        return __builtin_convertvector(((const packed##bits##_##pitch *)array)[i], v##bits);       \
    }                                                                                              \
    INLINE void store##bits##_##pitch(u64 *array, u64 i, v##bits value) {                          \
        ((packed##bits##_##pitch *)array)[i] =                                                     \
            __builtin_convertvector(value, packed##bits##_##pitch);                                \
    }

#define OPERATIONS(bits)                                                                           \
    INLINE u64 present##bits(u64 i, u64 count) { /* the elements that are no padding */            \
        u64 left = count - i * ELEMENTS##bits;                                                     \
        return (1u << (left < ELEMENTS##bits ? left : ELEMENTS##bits)) - 1;                        \
    }                                                                                              \
    INLINE u64 copies##bits(m##bits mask, u64 i, u64 count) {                                      \
        return to_bits##bits(mask) & present##bits(i, count);                                      \
    }                                                                                              \
    INLINE u64 changed_copies##bits(v##bits change, u64 i, u64 count) {                            \
        return ~to_bits##bits(equal##bits(change, splat##bits(0))) & present##bits(i, count);      \
    }                                                                                              \
    INLINE v##bits gather##bits(const u64 *table, v##bits bit) {                                   \
        v##bits found;                                                                             \
        for (int k = 0; k < ELEMENTS##bits; k++)                                                   \
            found[k] = at_bit(table, bit[k]);                                                      \
        return found;                                                                              \
    }                                                                                              \
    INLINE u64 packed_bits##bits(const u64 *array, u64 i) {                                        \
        if (ELEMENTS##bits == 16)                                                                  \
            return element16(array, i);                                                            \
        u64 byte = i * ELEMENTS##bits / 8, shift = i * ELEMENTS##bits % 8;                         \
        return element8(array, byte) >> shift & (1u << ELEMENTS##bits) - 1;                        \
    }                                                                                              \
    INLINE m##bits load##bits##_1(const u64 *array, u64 i) {                                       \
        return from_bits##bits(packed_bits##bits(array, i));                                       \
    }                                                                                              \
    INLINE void store##bits##_1(u64 *array, u64 i, m##bits mask) {                                 \
        u64 byte = i * ELEMENTS##bits / 8, shift = i * ELEMENTS##bits % 8;                         \
        u64 others = element8(array, byte) & ~((1u << ELEMENTS##bits) - 1 << shift);               \
        if (ELEMENTS##bits == 16)                                                                  \
            set_element16(array, i, to_bits##bits(mask));                                          \
        else                                                                                       \
            set_element8(array, byte, others | to_bits##bits(mask) << shift);                      \
    }                                                                                              \
    ACCESS(bits, 8)                                                                                \
    ACCESS(bits, 16)                                                                               \
    ACCESS(bits, 32)                                                                               \
    HALF(bits, low, 0)                                                                             \
    HALF(bits, high, 16)

/* The same for half of each 32 bits. */
#define HALF(bits, name, shift)                                                                    \
    INLINE v##bits load##bits##_##name(const u64 *array, u64 i) {                                  \
        return load_half##bits(array, i, shift);                                                   \
    }                                                                                              \
    INLINE void store##bits##_##name(u64 *array, u64 i, v##bits value) {                           \
        store_half##bits(array, i, shift, value);                                                  \
    }
#define HALF_BY_ELEMENTS(bits)                                                                     \
    INLINE v##bits load_half##bits(const u64 *array, u64 i, int shift) {                           \
        v##bits value;                                                                             \
        for (int k = 0; k < ELEMENTS##bits; k++)                                                   \
            value[k] = element16(array, 2 * (i * ELEMENTS##bits + k) + shift / 16);                \
        return value;                                                                              \
    }                                                                                              \
    INLINE void store_half##bits(u64 *array, u64 i, int shift, v##bits value) {                    \
        for (int k = 0; k < ELEMENTS##bits; k++)                                                   \
            set_element16(array, 2 * (i * ELEMENTS##bits + k) + shift / 16, value[k]);             \
    }

#ifdef __AVX2__
INLINE v16 narrowed(pairs first, pairs second) {
    typedef VECTOR(int ints, 32);
    quads mixed = (quads)__builtin_ia32_packusdw256((ints)first, (ints)second);
    return (v16)SHUFFLE(mixed, mixed, 0, 2, 1, 3);
}
INLINE v16 load_half16(const u64 *array, u64 i, int shift) {
    const pairs *both = (const pairs *)array + 2 * i;
    return narrowed(both[0] >> shift & 0xffff, both[1] >> shift & 0xffff);
}
INLINE void store_half16(u64 *array, u64 i, int shift, v16 value) {
    pairs *both = (pairs *)array + 2 * i;
    v16 mixed = (v16)SHUFFLE((quads)value, (quads)value, 0, 2, 1, 3), zero = {0};
    v16 first = SHUFFLE(mixed, zero, 0, 16, 1, 17, 2, 18, 3, 19, 8, 24, 9, 25, 10, 26, 11, 27);
    v16 second = SHUFFLE(mixed, zero, 4, 20, 5, 21, 6, 22, 7, 23, 12, 28, 13, 29, 14, 30, 15, 31);
    both[0] = both[0] & 0xffff0000 >> shift | (pairs)first << shift;
    both[1] = both[1] & 0xffff0000 >> shift | (pairs)second << shift;
}
#else
HALF_BY_ELEMENTS(16)
#endif
HALF_BY_ELEMENTS(32)
HALF_BY_ELEMENTS(64)

ACCESS(64, 64)
OPERATIONS(16)
OPERATIONS(32)
OPERATIONS(64)

#ifdef WIDEN16 /* gcc converts each half of the vector on its own */
typedef VECTOR(short halves, VECTOR_BYTES / 2) __attribute__((aligned(1), may_alias));
#define load32_16(array, i) ((v32)WIDEN16(((const halves *)(array))[i]))
#endif

/* Copies words, and tells whether that changed any. */
INLINE u64 move(u64 *to, const u64 *from, int words) {
    v64 changed = {0};
    u64 rest = 0;
    UNROLLED for (int i = 0; i < words / ELEMENTS64; i++) {
        v64 value = load64_64(from, i);
        changed |= load64_64(to, i) ^ value;
        store64_64(to, i, value);
    }
    UNROLLED for (int k = words - words % ELEMENTS64; k < words; k++) {
        rest |= to[k] ^ from[k];
        to[k] = from[k];
    }
    return rest | (words >= ELEMENTS64 && some64(changed));
}

INLINE void copy_words(u64 *to, const u64 *from, int words) {
    UNROLLED for (int i = 0; i < words / ELEMENTS64; i++) store64_64(to, i, load64_64(from, i));
    UNROLLED for (int k = words - words % ELEMENTS64; k < words; k++) to[k] = from[k];
}
