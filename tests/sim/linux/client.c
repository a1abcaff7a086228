/* Runs an .anec file as libane does: ports by position, with only the header's shapes and strides.
 *
 *     client FILE.anec IMAGE_OFFSET [raw] < inputs > outputs
 *
 * Both streams are dense FP16 tensors, one after another. With `raw` they are the whole buffers
 * from BAR 3 up, for programs whose ports are in another order.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) do { if (!(condition)) { perror(#condition); exit(1); } } while (0)

enum { BARS = 32, FIRST_PORT = 4, PAGE = 0x4000 };

struct header {
    uint64_t image_bytes;
    uint32_t first_bytes, tasks;
    uint64_t task_bytes, kernel_bytes;
    uint32_t inputs, outputs, pages[BARS];
    struct geometry { uint64_t n, c, h, w, plane, row; } ports[BARS];
};
struct version {
    int numbers[3];
    struct { size_t length; char *text; } name, date, description;
};
struct bo_init { uint32_t handle, pad; uint64_t size, offset; };
struct bo_free { uint32_t handle, pad; };
struct submit { uint64_t task_bytes; uint32_t tasks, first_bytes, handles[BARS], bootstrap, pad; };

static int device;

static char *allocate(uint64_t size, uint32_t *handle) {
    struct bo_init request = {.size = size};
    CHECK(ioctl(device, _IOWR('d', 0x41, struct bo_init), &request) == 0);
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, device, request.offset);
    CHECK(bytes != MAP_FAILED);
    *handle = request.handle;
    return bytes;
}

static void release(char *bytes, uint64_t size, uint32_t handle) {
    struct bo_free request = {.handle = handle};
    CHECK(munmap(bytes, size) == 0 && ioctl(device, _IOWR('d', 0x42, struct bo_free), &request) == 0);
}

static void transfer(char *bytes, struct geometry port, int is_input) {
    for (uint64_t plane = 0; plane < port.n * port.c; plane++)
        for (uint64_t row = 0; row < port.h; row++) {
            char *at = bytes + plane * (port.plane / port.row * port.row) + row * port.row;
            CHECK((is_input ? fread(at, 2, port.w, stdin) : fwrite(at, 2, port.w, stdout)) == port.w);
        }
}

static struct geometry whole(uint32_t pages) {
    return (struct geometry){1, pages, 1, PAGE / 2, PAGE, PAGE};
}

int main(int count, char **arguments) {
    struct header header;
    FILE *file;
    CHECK(count >= 3 && (file = fopen(arguments[1], "rb")));
    CHECK(fread(&header, sizeof header, 1, file) == 1);

    char name[8] = "";
    struct version version = {.numbers = {0}};
    CHECK((device = open("/dev/accel/accel0", O_RDWR | O_CLOEXEC)) >= 0);
    CHECK(ioctl(device, _IOWR('d', 0, struct version), &version) == 0 && version.name.length == 3);
    version.name.text = name;
    CHECK(ioctl(device, _IOWR('d', 0, struct version), &version) == 0);
    CHECK(!strcmp(name, "ane") && version.numbers[0] == 1);

    struct submit job = {header.task_bytes, header.tasks, header.first_bytes, {0}, 0, 0};
    char *buffers[BARS] = {0};
    for (int bar = 0; bar < BARS; bar++)
        if (header.pages[bar]) buffers[bar] = allocate(header.pages[bar] * PAGE, &job.handles[bar]);
    CHECK(fseek(file, strtol(arguments[2], NULL, 0), SEEK_SET) == 0);
    CHECK(fread(buffers[0], header.image_bytes, 1, file) == 1);
    char *bootstrap = memcpy(allocate(PAGE, &job.bootstrap), buffers[0], header.first_bytes);
    bootstrap[2] = 0x40;

    int raw = count > 3;
    uint32_t first_input = FIRST_PORT + header.outputs, end = first_input + header.inputs;
    for (uint32_t bar = raw ? 3 : first_input; bar < (raw ? BARS : end); bar++)
        transfer(buffers[bar], raw ? whole(header.pages[bar]) : header.ports[bar], 1);
    CHECK(ioctl(device, _IOWR('d', 0x43, struct submit), &job) == 0);
    for (uint32_t bar = raw ? 3 : FIRST_PORT; bar < (raw ? BARS : first_input); bar++)
        transfer(buffers[bar], raw ? whole(header.pages[bar]) : header.ports[bar], 0);

    release(bootstrap, PAGE, job.bootstrap);
    for (int bar = 0; bar < BARS; bar++)
        if (buffers[bar]) release(buffers[bar], header.pages[bar] * PAGE, job.handles[bar]);
    CHECK(close(device) == 0);
    return 0;
}
