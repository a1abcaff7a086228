/* The functions of model.h, and those through which the native engine reaches inside the design.
 * They follow the generated code, which defines `struct design`, `ports` and `failures`. */

/* Mirrored by observer.py. A step sets value `result` from values `a`, `b` and `c`. */
enum operation { LOAD, FIELD, ADD, SUB, MUL, DIV, SHL, SHR, AND, OR, XOR, EQ, LT, MUX };
struct step {
    u32 operation, width, result, a, b, c;
};
struct watched {
    u32 first, width; /* its words are adjacent values */
    u32 steps;        /* that it needs, from the first */
};

struct model {
    ALIGNED struct design design;
    void *allocation;
    char failure[sizeof(((struct top_body *)0)->failure)];

    const struct step *steps;
    const struct watched *watched; /* the slots behind the ports */
    u64 *values;
    u32 observed; /* steps whose results are up to date */
};

void *model_new(void) {
    /* calloc leaves pages untouched, so memories cost nothing until they are written. */
    u8 *allocation = calloc(1, sizeof(struct model) + _Alignof(struct model));
    struct model *m = (void *)(allocation + -(uintptr_t)allocation % _Alignof(struct model));
    m->allocation = allocation;
    top_init(&m->design);
    top_refresh(&m->design);
    return m;
}

void model_free(void *model) { free(((struct model *)model)->allocation); }

void model_set(void *model, uint32_t slot, const uint32_t *words) {
    struct design *design = &((struct model *)model)->design;
    const struct port *port = &ports[slot];
    alias64 *stored = (alias64 *)design + port->start;
    size_t bytes = (port->width + 31) / 32 * sizeof *words;
    if (memcmp(stored, words, bytes)) {
        memcpy(stored, words, bytes);
        UNROLLED for (int k = 0; k < TOP_FLAGS; k++) design->face.awake[k] |= port->readers[k];
    }
}

void model_settle(void *model) {
    struct model *m = model;
    top_output(&m->design);
    m->observed = 0;
}

static void observe(struct model *m, u32 steps) {
    u64 *values = m->values;
    for (const struct step *step = &m->steps[m->observed]; step != &m->steps[steps]; step++) {
        u64 a = values[step->a], b = values[step->b], result;
        switch (step->operation) {
        case LOAD: result = at_bit((const u64 *)&m->design, a); break;
        case FIELD: result = at_bit(&values[step->a], b); break;
        case ADD: result = a + b; break;
        case SUB: result = a - b; break;
        case MUL: result = a * b; break;
        case DIV: result = a / (b + !b); break;
        case SHL: result = a << b; break;
        case SHR: result = a >> b; break;
        case AND: result = a & b; break;
        case OR: result = a | b; break;
        case XOR: result = a ^ b; break;
        case EQ: result = a == b; break;
        case LT: result = a < b; break;
        default: result = a ? b : values[step->c];
        }
        values[step->result] = result & ~0ull >> (64 - step->width);
    }
    m->observed = steps;
}

void model_get(void *model, uint32_t slot, uint32_t *words) {
    struct model *m = model;
    const u64 *value;
    u32 width;
    if (slot < PORTS) {
        value = (const u64 *)&m->design + ports[slot].start;
        width = ports[slot].width;
    } else {
        const struct watched *watched = &m->watched[slot - PORTS];
        if (m->observed < watched->steps)
            observe(m, watched->steps);
        value = &m->values[watched->first];
        width = watched->width;
    }
    if (width > 32)
        memcpy(words, value, (width + 31) / 32 * sizeof *words);
    else if (width)
        words[0] = element32(value, 0);
}

const char *model_tick(void *model) {
    struct model *m = model;
    const char *first = NULL;
    top_edge(&m->design);
    UNROLLED for (int k = 0; failures[k]; k++) {
        char *message = (char *)&m->design + failures[k];
        if (RARELY(message[0])) {
            first = first ? first : strcpy(m->failure, message);
            memset(message, 0, sizeof m->failure);
        }
    }
    return first;
}

/* All of the model's state, inputs included. It holds no pointers, so a copy of it is a snapshot. */
void *model_state(void *model, u64 *bytes) {
    *bytes = sizeof(struct design);
    return &((struct model *)model)->design;
}

/* Adds slots behind the ports. The caller keeps the three arrays alive. */
void model_watch(void *model, const struct step *steps, const struct watched *watched, u64 *values) {
    struct model *m = model;
    m->steps = steps;
    m->watched = watched;
    m->values = values;
    m->observed = 0;
}

/* Overwrites bits of the state: each of `changes` is a bit's address, times two, plus its value. */
void model_deposit(void *model, const u64 *changes, u32 count) {
    struct model *m = model;
    for (u32 k = 0; k < count; k++)
        set_element1((u64 *)&m->design, changes[k] / 2, changes[k] % 2);
    top_refresh(&m->design);
    m->observed = 0;
}
