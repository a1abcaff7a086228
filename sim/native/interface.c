/* The functions of model.h. They follow the generated code, which defines `struct model` and the
 * table `slots`. */

void *model_new(void) {
    /* Memories that are never written then cost nothing: calloc leaves their pages untouched. */
    u8 *allocation = calloc(1, sizeof(struct model) + _Alignof(struct model));
    struct model *m = (void *)(allocation + -(uintptr_t)allocation % _Alignof(struct model));
    m->allocation = allocation;
    top_init(&m->top, &m->ports, 0);
    return m;
}

void model_free(void *model) { free(((struct model *)model)->allocation); }

void model_set(void *model, uint32_t number, const uint32_t *words) {
    struct model *m = model;
    const struct slot *slot = &slots[number];
    u64 *port = (u64 *)((u8 *)m + slot->offset);
    for (u32 k = 0; 64 * k < slot->width; k++) {
        u64 high = 64 * k + 32 < slot->width ? words[2 * k + 1] : 0;
        m->top.awake |= put(&port[k], high << 32 | words[2 * k], slot->readers);
    }
}

void model_settle(void *model) {
    struct model *m = model;
    top_output(&m->top, &m->ports, 0);
    m->watched = 0;
}

void model_get(void *model, uint32_t number, uint32_t *words) {
    struct model *m = model;
    const struct slot *slot = &slots[number];
    if (number >= PORT_SLOTS && !m->watched) {
        top_watch(&m->top, &m->ports, 0);
        m->watched = 1;
    }
    const u8 *first = (const u8 *)m + slot->offset;
    for (u32 k = 0; 32 * k < slot->width; k++) {
        u32 left = slot->width - 32 * k, pitch = slot->pitch;
        if (pitch) { /* one lane of a vector unit: see Port in storage.py */
            pitch = left > 16 ? 32 : left > 8 ? 16 : left > 1 ? 8 : 1;
            words[k] = at_bit((const u64 *)(first + k * slot->pitch), slot->lane * pitch);
        } else {
            memcpy(&words[k], first + 4 * k, 4);
        }
        if (left < 32)
            words[k] &= (1u << left) - 1;
    }
}

const char *model_tick(void *model) {
    struct model *m = model;
    failure[0] = 0;
    top_edge(&m->top, &m->ports, 0);
    return failure[0] ? failure : NULL;
}
