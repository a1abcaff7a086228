/* The clock loop of the compiled engines: stop condition, change log and byte store.
 * Python owns every buffer. Words are little-endian, as on every supported host. */
#include "model.h"

#include <string.h>

enum { LINE_BYTES = 64, LINE_WORDS = LINE_BYTES / 4, CHUNK_BITS = 20 };
enum store_port { READ, READ_LINE, READ_DATA, WRITE, WRITE_LINE, WRITE_DATA, WRITE_STROBE };
enum outcome { RAN, MET, LOG_FULL, CHUNK_MISSING, FAILED, AT_GATE };

/* It holds if the slot's words under `mask` are `bits` or, without `equal`, if they are not. */
struct match {
    const uint32_t *mask; /* NULL if it never holds */
    const uint32_t *bits;
    uint32_t slot;
    uint32_t equal;
};

/* Mirrored, with `match`, in compiled.py. */
struct runner {
    void *model;
    uint64_t cycle;
    const char *failure;
    const uint32_t *words; /* of each slot */
    uint32_t *scratch;     /* as long as the widest slot */

    const uint32_t *store; /* the slot of each store_port, or NULL */
    uint8_t *const *chunks;

    struct match until; /* ends the run */
    struct match gate;  /* pauses it */

    const uint32_t *traced; /* slots */
    uint32_t *shadow;       /* their values in the last logged cycle, end to end */
    uint32_t *log;          /* for each change: its cycle within the run, its slot, its words */

    uint32_t settled;
    uint32_t missing_chunk;
    uint32_t traced_count;
    uint32_t shadow_valid;
    uint32_t log_used;
    uint32_t log_limit; /* up to here, there is room for one more cycle */
};

static void settle(struct runner *r) {
    if (!r->settled)
        model_settle(r->model);
    r->settled = 1;
}

static uint32_t store_word(struct runner *r, enum store_port port) {
    uint32_t word;
    model_get(r->model, r->store[port], &word);
    return word;
}

static int holds(struct runner *r, const struct match *match) {
    settle(r);
    model_get(r->model, match->slot, r->scratch);
    for (uint32_t i = 0; i < r->words[match->slot]; i++)
        if ((r->scratch[i] & match->mask[i]) != match->bits[i])
            return !match->equal;
    return match->equal;
}

static void log_changes(struct runner *r, uint32_t cycle) {
    uint32_t *shadow = r->shadow;
    for (uint32_t i = 0; i < r->traced_count; i++) {
        uint32_t slot = r->traced[i], words = r->words[slot], *record = &r->log[r->log_used];
        model_get(r->model, slot, record + 2);
        if (!r->shadow_valid || memcmp(shadow, record + 2, 4 * words)) {
            memcpy(shadow, record + 2, 4 * words);
            record[0] = cycle;
            record[1] = slot;
            r->log_used += 2 + words;
        }
        shadow += words;
    }
    r->shadow_valid = 1;
}

/* NULL, with `missing_chunk` set, if nothing was ever written near the line. */
static uint8_t *find_line(struct runner *r, enum store_port port) {
    uint32_t address = store_word(r, port) * LINE_BYTES;
    uint8_t *chunk = r->chunks[r->missing_chunk = address >> CHUNK_BITS];
    return chunk ? chunk + (address & ((1u << CHUNK_BITS) - 1)) : NULL;
}

static int write_line(struct runner *r) {
    uint8_t *line = find_line(r, WRITE_LINE);
    if (!line)
        return 0;
    uint32_t data[LINE_WORDS], strobe[LINE_BYTES / 32];
    model_get(r->model, r->store[WRITE_DATA], data);
    model_get(r->model, r->store[WRITE_STROBE], strobe);
    if (!~(strobe[0] & strobe[1]))
        memcpy(line, data, LINE_BYTES);
    else
        for (int i = 0; i < LINE_BYTES; i++)
            if (strobe[i / 32] >> i % 32 & 1)
                line[i] = ((const uint8_t *)data)[i];
    return 1;
}

static void read_line(struct runner *r, uint32_t *data) {
    const uint8_t *line = find_line(r, READ_LINE);
    if (line) {
        memcpy(data, line, LINE_BYTES);
        /* A design reads more streams at once than the processor follows by itself. */
        __builtin_prefetch((const void *)((uintptr_t)line + 2 * LINE_BYTES));
    } else {
        memset(data, 0, LINE_BYTES);
    }
}

void runner_get(struct runner *r, uint32_t slot) {
    settle(r);
    model_get(r->model, slot, r->scratch);
}

void runner_set(struct runner *r, uint32_t slot, const uint32_t *words) {
    model_set(r->model, slot, words);
    r->settled = 0;
}

/* Runs up to cycle `end`. After LOG_FULL and CHUNK_MISSING, the caller makes room and calls again. */
int runner_run(struct runner *r, uint64_t end) {
    for (uint64_t first = r->cycle;; r->cycle++) {
        if (r->until.mask && holds(r, &r->until))
            return MET;
        if (r->cycle == end)
            return RAN;
        if (r->log_used > r->log_limit)
            return LOG_FULL;

        settle(r);
        if (r->gate.mask && holds(r, &r->gate))
            return AT_GATE;
        if (r->store && store_word(r, WRITE) && !write_line(r))
            return CHUNK_MISSING;
        uint32_t data[LINE_WORDS];
        int reads = r->store && store_word(r, READ);
        if (reads)
            read_line(r, data);
        if (r->traced_count)
            log_changes(r, r->cycle - first);

        r->failure = model_tick(r->model);
        r->settled = 0;
        if (r->failure)
            return FAILED;
        if (reads)
            model_set(r->model, r->store[READ_DATA], data);
    }
}
