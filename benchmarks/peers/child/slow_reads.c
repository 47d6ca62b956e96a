/* An LD_PRELOAD library that makes each read of a shard wait, as on a network mount. Reads wait side by side. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

/* storage.py sets the delay and reads the counters. */
long slow_reads_delay_ns, slow_reads_count, slow_reads_bytes;

static int wait_if_shard(int fd) {
    char link[32], path[PATH_MAX];
    if (!slow_reads_delay_ns) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path);
    if (length < 0 || !memmem(path, (size_t)length, ".tfrecord-", 10)) return 0;
    struct timespec left = {0, slow_reads_delay_ns};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
    return 1;
}

#define SLOW(name, parameters, arguments)                                                    \
    ssize_t name parameters {                                                                \
        static ssize_t(*real) parameters;                                                    \
        if (!real) real = (ssize_t(*) parameters)dlsym(RTLD_NEXT, #name);                    \
        int waited = wait_if_shard(fd);                                                      \
        ssize_t got = real arguments;                                                        \
        if (waited) __atomic_add_fetch(&slow_reads_count, 1, __ATOMIC_RELAXED);              \
        if (waited && got > 0) __atomic_add_fetch(&slow_reads_bytes, got, __ATOMIC_RELAXED); \
        return got;                                                                          \
    }

SLOW(read, (int fd, void *to, size_t n), (fd, to, n))
SLOW(pread, (int fd, void *to, size_t n, off_t at), (fd, to, n, at))
SLOW(pread64, (int fd, void *to, size_t n, off64_t at), (fd, to, n, at))
SLOW(readv, (int fd, const struct iovec *to, int n), (fd, to, n))
SLOW(preadv, (int fd, const struct iovec *to, int n, off_t at), (fd, to, n, at))
SLOW(preadv64, (int fd, const struct iovec *to, int n, off64_t at), (fd, to, n, at))
SLOW(preadv2, (int fd, const struct iovec *to, int n, off_t at, int flags), (fd, to, n, at, flags))
SLOW(preadv64v2, (int fd, const struct iovec *to, int n, off64_t at, int flags), (fd, to, n, at, flags))
