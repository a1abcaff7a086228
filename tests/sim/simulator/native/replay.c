/* Drives a model without Python, so that it can run under an emulator.
 * Commands, in hexadecimal: `s SLOT WORDS WORD...` sets, `g SLOT WORDS` prints, `t` ticks. */
#include <stdio.h>

#include "model.h"

int main(void) {
    static uint32_t words[1 << 11];
    void *model = model_new();
    unsigned slot, count;
    for (char command; scanf(" %c", &command) == 1;) {
        if (command != 't' && scanf("%x %x", &slot, &count) != 2)
            return 1;
        if (command == 's') {
            for (unsigned k = 0; k < count; k++)
                if (scanf("%x", &words[k]) != 1)
                    return 1;
            model_set(model, slot, words);
            continue;
        }
        model_settle(model);
        if (command == 't') {
            model_tick(model);
            continue;
        }
        model_get(model, slot, words);
        putchar('0');
        while (count--)
            printf("%08x", words[count]);
        putchar('\n');
    }
    model_free(model);
}
