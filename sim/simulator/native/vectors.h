/* Vectors of 32-bit and 64-bit elements (v32, v64), as wide as the target's own, and masks with a
 * truth value for each element (m32, m64). `&`, `|`, `^` and `~` work on both. */
#if defined(__AVX512BW__) && defined(__AVX512DQ__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#define VECTOR(type, bytes) type __attribute__((vector_size(bytes)))
#define TYPES(bits)                                                                                \
    enum { ELEMENTS##bits = 8 * VECTOR_BYTES / bits };                                             \
    typedef VECTOR(u##bits v##bits, VECTOR_BYTES);                                                 \
    INLINE v##bits splat##bits(u64 value) { return (v##bits){0} + (u##bits)value; }

TYPES(32)
TYPES(64)
typedef VECTOR(short s16, VECTOR_BYTES);
typedef VECTOR(int s32, VECTOR_BYTES);
typedef VECTOR(long long s64, VECTOR_BYTES);

/* Given a true constant, gcc 12 builds the vector anew in every iteration of a long loop. */
#define CONSTANT(bits, name, value)                                                                \
    __attribute__((weak, visibility("hidden"))) union {                                            \
        u##bits elements[ELEMENTS##bits];                                                          \
        v##bits vector;                                                                            \
    } name = {{[0 ... ELEMENTS##bits - 1] = value}}

#if defined(__AVX512BW__) && defined(__AVX512DQ__)

/* AVX-512 has registers for masks, with a bit for each element. <immintrin.h> is slow to read. */
typedef u16 m32;
typedef u8 m64;
#ifdef __clang__
#define SELECT(bits, size, mask, a, b) __builtin_ia32_select##size##_512(mask, a, b)
#define TEST(size, a, b) __builtin_ia32_ucmp##size##512_mask(a & b, a ^ a, 4, -1)
#else
#define SELECT(bits, size, mask, a, b) __builtin_ia32_movdqa##bits##_512_mask(a, b, mask)
#define TEST(size, a, b) __builtin_ia32_ptestm##size##512(a, b, -1)
#define MULTIPLY_SHORT(a, b) __builtin_ia32_pmaddwd512_mask((s16)a, (s16)b, (s32){0}, -1)
#define WIDEN16(halves) __builtin_ia32_pmovzxwd512_mask(halves, (s32){0}, -1)
#endif
#define MASKS(bits, size)                                                                          \
    INLINE m##bits from_bits##bits(u64 set) { return set; }                                        \
    INLINE u64 to_bits##bits(m##bits mask) { return mask; }                                        \
    INLINE m##bits mask##bits(u64 bit) { return -bit; }                                            \
    INLINE m##bits equal##bits(v##bits a, v##bits b) {                                             \
        return __builtin_ia32_ucmp##size##512_mask((s##bits)a, (s##bits)b, 0, -1);                 \
    }                                                                                              \
    INLINE m##bits less##bits(v##bits a, v##bits b) {                                              \
        return __builtin_ia32_ucmp##size##512_mask((s##bits)a, (s##bits)b, 1, -1);                 \
    }                                                                                              \
    INLINE m##bits less_small##bits(v##bits a, v##bits b) { return less##bits(a, b); }             \
    INLINE m##bits test##bits(v##bits a, v##bits b) { return TEST(size, (s##bits)a, (s##bits)b); } \
    INLINE v##bits blend##bits(m##bits mask, v##bits a, v##bits b) {                               \
        return (v##bits)SELECT(bits, size, mask, (s##bits)a, (s##bits)b);                          \
    }                                                                                              \
    INLINE v##bits keep##bits(m##bits mask, v##bits a) {                                           \
        return blend##bits(mask, a, (v##bits){0});                                                 \
    }

#else

/* Elsewhere a mask is a vector, with all ones or all zeros in each element. */
typedef v32 m32;
typedef v64 m64;
#if VECTOR_BYTES == 32
typedef VECTOR(float f32, 32);
typedef VECTOR(double f64, 32);
typedef VECTOR(char s8, 32);
#define BLEND(mask, a, b) __builtin_ia32_pblendvb256((s8)b, (s8)a, (s8)mask)
#define SIGNS(bits, mask) SIGNS##bits(mask)
#define SIGNS32(mask) __builtin_ia32_movmskps256((f32)mask)
#define SIGNS64(mask) __builtin_ia32_movmskpd256((f64)mask)
#define MULTIPLY_SHORT(a, b) __builtin_ia32_pmaddwd256((s16)a, (s16)b)
#ifndef __clang__
#define WIDEN16(halves) __builtin_ia32_pmovzxwd256(halves)
#endif
#else
#define BLEND(mask, a, b) (mask & a | ~mask & b)
#define SIGNS(bits, mask)                                                                          \
    ({                                                                                             \
        u64 signs = 0;                                                                             \
        v##bits weighted = mask & weights##bits();                                                 \
        UNROLLED for (int k = 0; k < ELEMENTS##bits; k++) signs |= weighted[k];                    \
        signs;                                                                                     \
    })
#endif
#define MASKS(bits, size)                                                                          \
    INLINE v##bits weights##bits(void) {                                                           \
        static const union {                                                                       \
            u##bits elements[8];                                                                   \
            v##bits vector;                                                                        \
        } weights = {{1, 2, 4, 8, 16, 32, 64, 128}};                                               \
        return weights.vector;                                                                     \
    }                                                                                              \
    INLINE m##bits from_bits##bits(u64 set) {                                                      \
        return (m##bits)((splat##bits(set) & weights##bits()) == weights##bits());                 \
    }                                                                                              \
    INLINE u64 to_bits##bits(m##bits mask) { return SIGNS(bits, mask); }                           \
    INLINE m##bits mask##bits(u64 bit) { return splat##bits(-bit); }                               \
    INLINE m##bits equal##bits(v##bits a, v##bits b) { return (m##bits)(a == b); }                 \
    INLINE m##bits less##bits(v##bits a, v##bits b) { return (m##bits)(a < b); }                   \
    INLINE m##bits less_small##bits(v##bits a, v##bits b) { /* x86 only compares with signs */     \
        return (m##bits)((s##bits)a < (s##bits)b);                                                 \
    }                                                                                              \
    INLINE m##bits test##bits(v##bits a, v##bits b) { return (m##bits)((a & b) != 0); }            \
    INLINE v##bits blend##bits(m##bits mask, v##bits a, v##bits b) {                               \
        return (v##bits)BLEND(mask, a, b);                                                         \
    }                                                                                              \
    INLINE v##bits keep##bits(m##bits mask, v##bits a) { return mask & a; }

#endif

MASKS(32, d)
MASKS(64, q)

#ifndef MULTIPLY_SHORT
#define MULTIPLY_SHORT(a, b) (a * b)
#endif
INLINE v32 multiply_short32(v32 a, v32 b) { return (v32)MULTIPLY_SHORT(a, b); }
INLINE v64 multiply_short64(v64 a, v64 b) { return (v64)multiply_short32((v32)a, (v32)b); }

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
    INLINE int any##bits(m##bits mask) { return to_bits##bits(mask) != 0; }                        \
    INLINE u64 copies##bits(m##bits mask, u64 i, u64 count) { /* less the padding */               \
        u64 left = count - i * ELEMENTS##bits;                                                     \
        return to_bits##bits(mask) & (left < ELEMENTS##bits ? (1u << left) - 1 : ~0u);             \
    }                                                                                              \
    INLINE v##bits gather##bits(const u64 *table, v##bits bit) {                                   \
        v##bits found;                                                                             \
        for (int k = 0; k < ELEMENTS##bits; k++)                                                   \
            found[k] = at_bit(table, bit[k]);                                                      \
        return found;                                                                              \
    }                                                                                              \
    INLINE m##bits load##bits##_1(const u64 *array, u64 i) {                                       \
        if (ELEMENTS##bits == 16)                                                                  \
            return from_bits##bits(element16(array, i));                                           \
        return from_bits##bits(element8(array, i * ELEMENTS##bits / 8) >> i * ELEMENTS##bits % 8); \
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
    ACCESS(bits, 32)

OPERATIONS(32)
OPERATIONS(64)
ACCESS(64, 64)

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
    return rest | (words >= ELEMENTS64 && any64(test64(changed, changed)));
}

INLINE void copy_words(u64 *to, const u64 *from, int words) {
    UNROLLED for (int i = 0; i < words / ELEMENTS64; i++) store64_64(to, i, load64_64(from, i));
    UNROLLED for (int k = words - words % ELEMENTS64; k < words; k++) to[k] = from[k];
}
