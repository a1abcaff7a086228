/* The functions of model.h. They follow the generated code, which defines `struct design` and
 * the table `slots`. */

struct model {
    struct design design;
    void *allocation;
    int watched; /* the watched signals are up to date */
};

void *model_new(void) {
    /* calloc leaves pages untouched, so memories cost nothing until they are written. */
    u8 *allocation = calloc(1, sizeof(struct model) + _Alignof(struct model));
    struct model *m = (void *)(allocation + -(uintptr_t)allocation % _Alignof(struct model));
    m->allocation = allocation;
    top_init(&m->design.top, &m->design.ports, 0);
    return m;
}

void model_free(void *model) { free(((struct model *)model)->allocation); }

void model_set(void *model, uint32_t number, const uint32_t *words) {
    struct design *design = &((struct model *)model)->design;
    const struct slot *slot = &slots[number];
    u64 *port = (u64 *)((u8 *)design + slot->offset), changed = 0;
    for (u32 k = 0; 64 * k < slot->width; k++) {
        u64 value = (u64)(64 * k + 32 < slot->width ? words[2 * k + 1] : 0) << 32 | words[2 * k];
        changed |= port[k] ^ value;
        port[k] = value;
    }
    if (changed)
        wake(design->top.awake, slot->readers, top_FLAGS);
}

void model_settle(void *model) {
    struct model *m = model;
    top_output(&m->design.top, &m->design.ports, 0, NULL);
    m->watched = 0;
}

/* 32 bits of one lane of a vector unit's port, which `Port` in storage.py lays out. */
static u32 lane_word(const u8 *column, u32 lane, u32 bits) {
    u32 pitch = bits > 16 ? 32 : bits > 8 ? 16 : bits > 1 ? 8 : 1;
    return at_bit((const u64 *)column, lane * pitch) & (((u64)1 << pitch) - 1);
}

void model_get(void *model, uint32_t number, uint32_t *words) {
    struct model *m = model;
    const struct slot *slot = &slots[number];
    const u8 *port = (const u8 *)&m->design + slot->offset;
    if (number >= PORT_SLOTS && !m->watched) {
        top_watch(&m->design.top, &m->design.ports, 0);
        m->watched = 1;
    }
    for (u32 k = 0; 32 * k < slot->width; k++)
        if (slot->column_bytes)
            words[k] = lane_word(port + k * slot->column_bytes, slot->lane, slot->width - 32 * k);
        else
            memcpy(&words[k], port + 4 * k, 4);
}

const char *model_tick(void *model) {
    struct model *m = model;
    failure[0] = 0;
    top_edge(&m->design.top, &m->design.ports, 0);
    return failure[0] ? failure : NULL;
}
