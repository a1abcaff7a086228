/* Gives a process /dev/accel/accel0, by forwarding its requests to `anesim exec`.
 *
 * The device's descriptor is a memory file that holds the buffers, so mmap needs no help. Each
 * request has a connection of its own and nothing is remembered here, so threads, fork, dup and
 * exec need none either. server.py describes the messages.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/ioctl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#define DEVICE "/dev/accel/accel0"
#define MEMORY_FILE "/memfd:anesim-accel0 (deleted)"
#define SERVER_VARIABLE "ANESIM_DEVICE"
#define REQUEST_OPEN 0
#define DRM_TYPE 'd'
#define DRM_VERSION _IOWR(DRM_TYPE, 0, struct drm_version)

/* Defines libc's `name`, whatever its headers declare or rename, with the original as `next`. */
#define HOOK(type, name, parameters, ...)                                                          \
    type hook_##name parameters __asm__(#name);                                                    \
    type hook_##name parameters {                                                                  \
        static type(*_Atomic next) parameters;                                                     \
        if (!next) next = dlsym(RTLD_NEXT, #name);                                                 \
        __VA_ARGS__                                                                                \
    }

struct drm_version {
    int major, minor, patch;
    struct drm_string {
        size_t length;
        char *text;
    } name, date, description;
};

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} passed_descriptor;

static struct sockaddr_un server = {.sun_family = AF_UNIX};

/* The program may clear its environment later. Another library's constructor may come earlier. */
__attribute__((constructor)) static void find_server(void) {
    const char *path = getenv(SERVER_VARIABLE);
    if (path) snprintf(server.sun_path, sizeof server.sun_path, "%s", path);
}

static int fail(int error) {
    errno = error;
    return -1;
}

static void discard(int descriptor) {
    int error = errno;
    syscall(SYS_close, descriptor);
    errno = error;
}

/* ---- Recognising the device ---- */

static bool path_of(int descriptor, char *path, size_t size) {
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(descriptor == AT_FDCWD ? "/proc/self/cwd" : link, path, size - 1);
    if (length >= 0) path[length] = '\0';
    return length >= 0;
}

static bool is_device(int descriptor) {
    char path[sizeof MEMORY_FILE + 1];
    int error = errno;
    bool found = fcntl(descriptor, F_GET_SEALS) > 0 && path_of(descriptor, path, sizeof path) &&
                 !strcmp(path, MEMORY_FILE);
    errno = error;
    return found;
}

/* The device's folder need not exist, so `.` and `..` are resolved in the text. */
static bool resolves_to_device(int folder, const char *path) {
    char whole[2 * PATH_MAX] = "", *rest, *end = whole;
    if (path[0] != '/' && !path_of(folder, whole, PATH_MAX)) return false;
    strncat(strcat(whole, "/"), path, PATH_MAX - 1);
    for (char *part = strtok_r(whole, "/", &rest); part; part = strtok_r(NULL, "/", &rest)) {
        if (!strcmp(part, "..")) {
            while (end > whole && *--end != '/') continue;
        } else if (strcmp(part, ".")) {
            size_t length = strlen(part);
            *end++ = '/';
            end = (char *)memmove(end, part, length) + length;
        }
    }
    *end = '\0';
    return !strcmp(whole, DEVICE);
}

static bool names_device(int folder, const char *path) {
    const char *slash = path ? strrchr(path, '/') : NULL;
    return slash && !strcmp(slash, strrchr(DEVICE, '/')) && resolves_to_device(folder, path);
}

/* ---- Talking to the server ---- */

static int connect_to_server(int flags) {
    if (!server.sun_path[0]) find_server();
    int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0);
    if (link < 0) return -1;
    if (TEMP_FAILURE_RETRY(connect(link, (struct sockaddr *)&server, sizeof server)) == 0)
        return link;
    discard(link);
    return fail(ENODEV);
}

/* The kernel copies `argument` both ways, so a bad pointer gives EFAULT. Returns the descriptor
 * that comes with the reply, or else 0. */
static int exchange(int link, int device, uint32_t request, void *argument, int receive_flags) {
    size_t size = _IOC_SIZE(request);
    struct iovec parts[] = {{&request, sizeof request}, {argument, size}};
    passed_descriptor passed = {
        {.cmsg_len = CMSG_LEN(sizeof device), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2, .msg_control = &passed};
    memcpy(CMSG_DATA(&passed.header), &device, sizeof device);
    message.msg_controllen = request == REQUEST_OPEN ? 0 : sizeof passed;
    if (TEMP_FAILURE_RETRY(sendmsg(link, &message, MSG_NOSIGNAL)) < 0)
        return -1;

    int32_t error;
    parts[0] = (struct iovec){&error, sizeof error};
    message.msg_controllen = sizeof passed;
    ssize_t received = TEMP_FAILURE_RETRY(recvmsg(link, &message, receive_flags));
    if (received <= 0) return received ? -1 : fail(ENODEV);
    if (error) return fail(error);
    if (request != REQUEST_OPEN) return 0;
    if (!CMSG_FIRSTHDR(&message)) return fail(EMFILE);
    memcpy(&device, CMSG_DATA(&passed.header), sizeof device);
    return device;
}

/* A server with too many idle connections closes the oldest, which may be ours, unread. */
static int forward(int device, uint32_t request, void *argument, int receive_flags) {
    int result;
    do {
        int link = connect_to_server(0);
        if (link < 0) return -1;
        result = exchange(link, device, request, argument, receive_flags);
        discard(link);
    } while (result < 0 && (errno == EPIPE || errno == ECONNRESET));
    return result;
}

/* ---- open ---- */

static int open_device(int flags) {
    if (flags & O_DIRECTORY) return fail(ENOTDIR);
    if (flags & O_CREAT && flags & O_EXCL) return fail(EEXIST);
    return forward(-1, REQUEST_OPEN, NULL, flags & O_CLOEXEC ? MSG_CMSG_CLOEXEC : 0);
}

static FILE *open_stream(const char *mode) {
    int device = open_device(strchr(mode, 'e') ? O_CLOEXEC : 0);
    FILE *stream = device < 0 ? NULL : fdopen(device, mode);
    if (device >= 0 && !stream) discard(device);
    return stream;
}

#define READ_MODE                                                                                  \
    va_list rest;                                                                                  \
    va_start(rest, flags);                                                                         \
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;  \
    va_end(rest);

/* The spellings that end in _2 are what _FORTIFY_SOURCE calls. */
#define OPENS(bits)                                                                                \
    HOOK(int, open##bits, (const char *path, int flags, ...), READ_MODE                            \
         return names_device(AT_FDCWD, path) ? open_device(flags) : next(path, flags, mode);)      \
    HOOK(int, __open##bits, (const char *path, int flags, ...), READ_MODE                          \
         return names_device(AT_FDCWD, path) ? open_device(flags) : next(path, flags, mode);)      \
    HOOK(int, __open##bits##_2, (const char *path, int flags),                                     \
         return names_device(AT_FDCWD, path) ? open_device(flags) : next(path, flags);)            \
    HOOK(int, openat##bits, (int at, const char *path, int flags, ...), READ_MODE                  \
         return names_device(at, path) ? open_device(flags) : next(at, path, flags, mode);)        \
    HOOK(int, __openat##bits##_2, (int at, const char *path, int flags),                           \
         return names_device(at, path) ? open_device(flags) : next(at, path, flags);)              \
    HOOK(int, creat##bits, (const char *path, mode_t mode),                                        \
         return names_device(AT_FDCWD, path) ? open_device(O_CREAT) : next(path, mode);)           \
    HOOK(FILE *, fopen##bits, (const char *path, const char *mode),                                \
         return names_device(AT_FDCWD, path) ? open_stream(mode) : next(path, mode);)

OPENS()
OPENS(64)

/* ---- Asking whether it exists: another character device that anyone may use answers ---- */

static const char *stand_in(int folder, const char *path) {
    return names_device(folder, path) ? "/dev/null" : path;
}

/* The spellings with a version are what a program calls that was built before glibc 2.33. */
#define STATS(bits)                                                                                \
    HOOK(int, stat##bits, (const char *path, void *status),                                        \
         return next(stand_in(AT_FDCWD, path), status);)                                           \
    HOOK(int, lstat##bits, (const char *path, void *status),                                       \
         return next(stand_in(AT_FDCWD, path), status);)                                           \
    HOOK(int, fstatat##bits, (int at, const char *path, void *status, int flags),                  \
         return next(at, stand_in(at, path), status, flags);)                                      \
    HOOK(int, __xstat##bits, (int version, const char *path, void *status),                        \
         return next(version, stand_in(AT_FDCWD, path), status);)                                  \
    HOOK(int, __lxstat##bits, (int version, const char *path, void *status),                       \
         return next(version, stand_in(AT_FDCWD, path), status);)                                  \
    HOOK(int, __fxstatat##bits, (int version, int at, const char *path, void *status, int flags),  \
         return next(version, at, stand_in(at, path), status, flags);)

STATS()
STATS(64)
HOOK(int, statx, (int at, const char *path, int flags, unsigned mask, void *status),
     return next(at, stand_in(at, path), flags, mask, status);)
HOOK(int, access, (const char *path, int mode), return next(stand_in(AT_FDCWD, path), mode);)
HOOK(int, eaccess, (const char *path, int mode), return next(stand_in(AT_FDCWD, path), mode);)
HOOK(int, euidaccess, (const char *path, int mode), return next(stand_in(AT_FDCWD, path), mode);)
HOOK(int, faccessat, (int at, const char *path, int mode, int flags),
     return next(at, stand_in(at, path), mode, flags);)

/* ---- ioctl and close ---- */

/* As in the kernel: as much as fits, with no terminator, and the whole length. */
static void tell(struct drm_string *answer, const char *text) {
    size_t length = strlen(text);
    if (answer->text) memcpy(answer->text, text, length < answer->length ? length : answer->length);
    answer->length = length;
}

/* This request holds pointers into the process, which the server could not follow. */
static int tell_version(struct drm_version *version) {
    if (!version) return fail(EFAULT);
    version->major = 1;
    version->minor = version->patch = 0;
    tell(&version->name, "ane");
    tell(&version->date, "0");
    tell(&version->description, "Apple Neural Engine, simulated by anesim");
    return 0;
}

HOOK(int, ioctl, (int descriptor, unsigned long request, ...),
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if (_IOC_TYPE(request) != DRM_TYPE || !is_device(descriptor))
        return next(descriptor, request, argument);
    if ((uint32_t)request == DRM_VERSION) return tell_version(argument);
    return forward(descriptor, request, argument, 0);
)

/* Any connection makes the server free the buffers that no process can reach any more. */
HOOK(int, close, (int descriptor),
    bool was_device = is_device(descriptor);
    int result = next(descriptor), error = errno;
    int link = was_device ? connect_to_server(SOCK_NONBLOCK) : -1;
    if (link >= 0) discard(link);
    errno = error;
    return result;
)
